//! Finds the bounds of the calling thread's own stack, and the pages of other stacks.

crate::if_cfg!(target_os = "linux"; {
    mod linux;
    pub use linux::*;
});

crate::if_supported_windows!({
    mod windows;
    pub use windows::*;
});
