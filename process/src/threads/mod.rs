//! Threads that are stackspy's own, and the list of the host's.

mod sleep;

pub use sleep::LONGEST_SLEEP;

crate::if_cfg!(target_os = "linux"; {
    mod activity;
    mod descriptors;
    mod host;
    mod own;
    mod registry;

    pub use activity::{Activity, BlockedCall, activity, read_file};
    pub use descriptors::leave_hosts_descriptors;
    pub use host::{is_ended_main, of_host, own_cpu_time, remove_own};
    pub use own::OwnThread;
    pub use crate::os::thread_ids::{ThreadId, cpu_time, current, main_thread};
} else {
    crate::if_supported_windows!({
        mod registry;
        mod windows;
        pub use windows::*;
    } else {
        mod other;
        pub use other::*;
    });
});
