//! Threads that are stackspy's own, and the list of the host's.

crate::if_cfg!(target_os = "linux"; {
    mod linux;
    pub use linux::*;
    pub use crate::os::thread_ids::{ThreadId, current, main_thread};
} else {
    mod other;
    pub use other::*;
});
