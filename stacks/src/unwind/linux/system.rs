//! The unwinder that the standard library has linked. Runs in the allocator hook.

use std::ffi::{c_int, c_void};

/// A frame's return address and stack pointer. The result says whether to go on.
type Visitor<'a> = &'a mut dyn FnMut(usize, usize) -> bool;
type Callback = unsafe extern "C" fn(frame: *mut c_void, data: *mut c_void) -> c_int;

/// The values of `_Unwind_Reason_Code` that make a walk go on, and end.
const NO_REASON: c_int = 0;
const END_OF_STACK: c_int = 5;

unsafe extern "C" {
    fn _Unwind_Backtrace(callback: Callback, data: *mut c_void) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

/// Visits this thread's frames, innermost first.
pub(in crate::unwind) fn trace(mut visit: Visitor) {
    unsafe extern "C" fn on_frame(frame: *mut c_void, visit: *mut c_void) -> c_int {
        // SAFETY: The unwinder passes its own frame, and the visitor that it was given.
        let goes_on =
            unsafe { (*visit.cast::<Visitor>())(_Unwind_GetIP(frame), _Unwind_GetCFA(frame)) };
        if goes_on { NO_REASON } else { END_OF_STACK }
    }
    // SAFETY: The unwinder is thread-safe, and the visitor outlives the call.
    unsafe { _Unwind_Backtrace(on_frame, (&raw mut visit).cast()) };
}
