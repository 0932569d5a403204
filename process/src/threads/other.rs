//! On platforms without a port, stackspy starts no thread of its own.

use std::io;

/// The system's number for a thread.
pub type ThreadId = i32;

/// Always 0: no code that needs the calling thread's number runs here.
pub fn current() -> ThreadId {
    0
}

/// Always 0, like [`current`].
pub fn main_thread() -> ThreadId {
    0
}

/// A thread of stackspy's. There is no such value here.
pub enum OwnThread {}

impl OwnThread {
    /// Always fails.
    pub fn spawn(_: impl FnOnce(&OwnThread) + Send + 'static) -> io::Result<Self> {
        Err(io::Error::new(
            io::ErrorKind::Unsupported,
            "stackspy has threads only on Linux and Windows",
        ))
    }

    /// Whether the host's last thread has ended.
    pub fn must_end(&self) -> bool {
        match *self {}
    }

    /// Waits until the thread has ended.
    pub fn join(&self) {
        match *self {}
    }
}

/// Always fails.
///
/// # Safety
/// The call is always sound here, and unsafe only to match Linux.
pub unsafe fn leave_hosts_descriptors() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
