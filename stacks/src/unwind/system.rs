//! The platform's own unwinder. Runs in the allocator hook.

/// Takes a frame's return address and stack pointer, and says whether to go on.
type Visitor<'a> = &'a mut dyn FnMut(usize, usize) -> bool;

stackspy_process::if_linux_port!({
    use std::ffi::{c_int, c_void};

    type Callback = unsafe extern "C" fn(frame: *mut c_void, data: *mut c_void) -> c_int;

    /// The values of `_Unwind_Reason_Code` that make a walk go on, and end.
    const NO_REASON: c_int = 0;
    const END_OF_STACK: c_int = 5;

    // The standard library has linked these.
    unsafe extern "C" {
        fn _Unwind_Backtrace(callback: Callback, data: *mut c_void) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    }

    /// Visits this thread's frames, innermost first.
    pub(super) fn trace(mut visit: Visitor) {
        unsafe extern "C" fn on_frame(frame: *mut c_void, visit: *mut c_void) -> c_int {
            // SAFETY: The unwinder passes its own frame, and the visitor that it was given.
            let goes_on =
                unsafe { (*visit.cast::<Visitor>())(_Unwind_GetIP(frame), _Unwind_GetCFA(frame)) };
            if goes_on { NO_REASON } else { END_OF_STACK }
        }
        // SAFETY: The unwinder is thread-safe, and the visitor outlives the call.
        unsafe { _Unwind_Backtrace(on_frame, (&raw mut visit).cast()) };
    }
} else {
    /// Visits this thread's frames, innermost first.
    pub(super) fn trace(visit: Visitor) {
        let visit = |frame: &backtrace::Frame| visit(frame.ip().addr(), frame.sp().addr());
        // SAFETY: The system unwinders are thread-safe; on 32-bit Windows, `backtrace` holds dbghelp's
        // own mutex. The synchronised form takes a lock that the host may hold while it allocates.
        unsafe { backtrace::trace_unsynchronized(visit) };
    }
});
