//! Keeps the thread's last error. Runs in the allocator hook.

use windows_sys::Win32::Foundation::{GetLastError, SetLastError};

/// Restores the thread's last error when dropped.
pub struct KeepErrno(u32);

impl KeepErrno {
    /// Notes the present error.
    #[inline]
    pub fn now() -> Self {
        // SAFETY: The call only reads a value of this thread's.
        Self(unsafe { GetLastError() })
    }
}

impl Drop for KeepErrno {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The call only sets a value of this thread's.
        unsafe { SetLastError(self.0) };
    }
}
