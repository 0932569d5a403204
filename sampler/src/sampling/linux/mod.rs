//! What the sampler needs of Linux.
//!
//! The [`driver`] is the sampler's own thread. It keeps [`clocks`] on the host's threads, which
//! send [`signals`] to the [`handler`] while they run. Its [`observer`] looks at those that wait.

mod all_stacks;
mod births;
mod blocked;
mod clocks;
pub(super) mod driver;
pub(super) mod handler;
pub(super) mod long_names;
mod observer;
mod perf;
mod procfs;
mod signals;
mod stretch;
mod system_call;
mod timer;

use std::io;

/// The result of a call that returns a negative number and sets `errno` when it fails.
fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Whether a seccomp filter is on this thread, which may kill the program for an unusual call.
fn is_filtered() -> bool {
    // SAFETY: The call takes no pointer.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) > 0 }
}
