//! The library that `stackspy run` loads into a program. It defines `malloc`, runs the instruments
//! that the command asks for, and hands their recordings to the command without names.
//!
//! This crate is plumbing, and must never be linked into a program.

stackspy_process::if_malloc_can_be_tracked!({
    mod command;
    mod exports;
    mod handing_over;
    mod listener;
    mod start;
    #[cfg(target_arch = "x86_64")]
    mod thread_locals;
});
