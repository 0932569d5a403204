//! Looks up the system's functions while the program runs.

use std::ffi::CStr;

use windows_sys::Win32::System::LibraryLoader::{GetModuleHandleA, GetProcAddress};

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
