//! Threads on Windows for x86-64.

mod handle;
mod host;
mod own;
mod suspension;

use std::io;

pub use self::handle::{CpuTimes, ThreadId, current, process_cpu_time};
pub use self::host::{HostThread, main_thread};
pub use self::own::{OwnThread, own_cpu_time, raise_priority};
pub use self::suspension::{Suspended, SuspensionPermit};

/// Always fails: all threads share one table of handles.
///
/// # Safety
/// The call is always sound here, and unsafe only to match Linux.
pub unsafe fn leave_hosts_descriptors() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
