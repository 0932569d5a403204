//! Calls of Windows. [`KeepErrno`] runs in the allocator hook.

pub(super) mod exit_process;
pub mod images;

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use windows_sys::Win32::Foundation::{GetLastError, SetLastError};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleA,
    GetModuleHandleExW, GetProcAddress,
};

/// The address of a function of a module that is loaded. Not every version of Windows has each
/// function that we use, and no import library has those of the loader.
pub fn function_address(module: &CStr, name: &CStr) -> Option<usize> {
    // SAFETY: Both names are C strings, and a null module is never passed on.
    unsafe {
        let module = Some(GetModuleHandleA(module.as_ptr().cast())).filter(|it| !it.is_null())?;
        GetProcAddress(module, name.as_ptr().cast()).map(|function| function as usize)
    }
}

/// Like [`function_address`].
///
/// # Safety
/// `F` must be the function's type.
pub(crate) unsafe fn function<F: Copy>(module: &CStr, name: &CStr) -> Option<F> {
    // SAFETY: The caller vouches for the type.
    function_address(module, name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// Keeps the library that we are linked into from being unloaded. Call it in ordinary code, before
/// leaving a callback or a thread behind.
pub fn stay_loaded() {
    static STAYS: AtomicBool = AtomicBool::new(false);
    if !STAYS.load(Relaxed) && images::is_in_library() {
        let _errno = KeepErrno::now();
        let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
        // SAFETY: With these flags, the name is any address in the module.
        unsafe { GetModuleHandleExW(flags, STAYS.as_ptr().cast(), &mut ptr::null_mut()) };
    }
    STAYS.store(true, Relaxed);
}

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
