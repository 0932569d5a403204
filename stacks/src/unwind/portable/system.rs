//! The platform's unwinder. Runs in the allocator hook.

/// Gives the return address and the stack pointer of this thread's frames to `visit`, innermost first,
/// for as long as it says true.
pub(in crate::unwind) fn trace(visit: &mut dyn FnMut(usize, usize) -> bool) {
    // SAFETY: The system unwinders are thread-safe; on 32-bit Windows, `backtrace` holds dbghelp's
    // own mutex. The synchronised form takes a lock that the host may hold while it allocates.
    unsafe { backtrace::trace_unsynchronized(|frame| visit(frame.ip().addr(), frame.sp().addr())) };
}
