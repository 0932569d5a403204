//! Hooks and raw output outside Unix. Runs in the allocator hook too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

/// There are no setuid programs here.
pub fn is_privileged() -> bool {
    false
}

/// Whether any variable starts with `STACKSPY`.
pub fn has_our_variables() -> bool {
    // Windows ignores the case of names.
    std::env::vars_os()
        .any(|(name, _)| name.to_ascii_uppercase().as_encoded_bytes().starts_with(b"STACKSPY"))
}

/// The width of the terminal, if stderr is one.
pub fn stderr_columns() -> Option<usize> {
    terminal_size::terminal_size_of(std::io::stderr()).map(|(width, _)| width.0.into())
}

/// Always `None`: a thread's CPU time is not known here, or only to 16 ms.
pub fn thread_cpu_time() -> Option<std::time::Duration> {
    None
}

/// There is no `fork` here.
pub(crate) fn around_fork(_: Option<[extern "C" fn(); 2]>, _: extern "C" fn()) {}

/// Does nothing: the destructors of an unloaded library do not run here.
#[cfg(not(windows))]
pub fn stay_loaded() {}

/// Always `None`: a library's own name is not looked up on this platform.
pub(crate) fn own_library() -> Option<std::path::PathBuf> {
    None
}

pub(crate) fn thread_name() -> Option<String> {
    std::thread::current().name().map(str::to_owned)
}

/// Runs `write`. Writes raise no signals on this platform.
pub fn without_write_signals<T>(write: impl FnOnce() -> T) -> T {
    write()
}

/// A guard that does nothing, since an abort cannot be caught on this platform.
pub(crate) struct CaughtAborts;

impl CaughtAborts {
    pub(crate) fn new() -> Self {
        Self
    }
}

/// A block of zeros, or null.
pub(crate) fn map_aligned(layout: Layout, _place: usize) -> *mut u8 {
    // SAFETY: No caller asks for 0 bytes.
    unsafe { System.alloc_zeroed(layout) }
}

/// # Safety
/// `start` must have come from [`map_aligned`] with this layout, and be unused.
pub(crate) unsafe fn unmap_aligned(start: *mut u8, layout: Layout) {
    // SAFETY: The caller vouches for the block.
    unsafe { System.dealloc(start, layout) }
}

/// Always `None`, since no limit on the address space is known here.
pub(crate) fn reserve(_bytes: usize) -> Option<usize> {
    None
}

/// Does nothing.
///
/// # Safety
/// The call is always sound here, and unsafe only to match the other platforms.
pub(crate) unsafe fn unreserve(_start: usize, _bytes: usize) {}

/// Opens a pipe or a device.
pub fn open_stream(path: &std::path::Path) -> std::io::Result<impl Write> {
    std::fs::File::options().write(true).open(path)
}

/// Writes to stderr.
pub fn write_stderr(bytes: &[u8]) {
    // There is nowhere left to report a failure to.
    let _ = std::io::stderr().write_all(bytes);
}

/// A slot that stores nothing, since no signal handler on this platform would read it.
pub struct ThreadSlot;

impl ThreadSlot {
    /// A slot that is not prepared yet.
    #[expect(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self
    }

    /// Does nothing.
    pub fn prepare(&self) {}

    /// Always 0.
    pub fn get(&self) -> usize {
        0
    }

    /// Does nothing.
    pub fn set(&self, _: usize, _: bool) {}
}

/// A guard that does nothing, since no call of the hook sets `errno` on this platform.
#[cfg(not(windows))]
pub struct KeepErrno;

#[cfg(not(windows))]
impl KeepErrno {
    /// Does nothing.
    pub fn now() -> Self {
        Self
    }
}
