//! Threads that are stackspy's own, and the list of the host's.

crate::if_cfg!(target_os = "linux"; {
    mod descriptors;
    mod host;
    mod own;

    pub use descriptors::leave_hosts_descriptors;
    pub use host::{is_ended_main, of_host, own_cpu_time, remove_own};
    pub use own::OwnThread;
    pub use crate::os::thread_ids::{ThreadId, current, main_thread};
} else {
    mod other;
    pub use other::*;
});
