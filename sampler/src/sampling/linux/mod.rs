//! What the sampler needs of Linux.
//!
//! A [`session`] keeps [`clocks`] on the host's threads, which send [`signals`] to the [`handler`]
//! while they run. Its [`observer`] looks at the threads that wait. Apart from any session, the
//! [`poll_watch`] looks at the threads that poll futures.

mod all_stacks;
mod blocked;
mod child_timer;
mod clocks;
mod handler;
mod kernel_ticks;
mod long_names;
mod observer;
mod perf;
mod platform;
mod poll_watch;
mod procfs;
mod session;
mod signals;
mod system_call;
mod thread_starts;
mod threads;
mod tick_signal;
mod timer;

use std::io;

pub(super) use self::platform::Linux;
pub use self::poll_watch::PollLog;

/// The result of a call that returns a negative number and sets `errno` when it fails.
fn checked<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
