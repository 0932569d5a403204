//! Captures with the system's unwinder, where ours cannot. Runs in the allocator hook.

use stackspy_process::spare_stack;

use super::walked::Walked;
use crate::RawFrame;

/// Captures the callers of the function that owns the local at address `base`.
pub(super) fn capture(base: usize, stack: &mut Walked, locate: impl Fn(usize) -> RawFrame) {
    stack.clear();
    let mut is_inside = true;
    let visit = |frame: &backtrace::Frame| {
        let (return_address, sp) = (frame.ip() as usize, frame.sp() as usize);
        // Where the unwinder gives no stack pointers, our frames are cut by name later.
        is_inside &= sp != 0 && (sp <= base || spare_stack::is_spare(sp - 1));
        let address = return_address.wrapping_sub(1);
        is_inside || return_address == 0 || stack.push_code(address, locate(address), sp)
    };
    // SAFETY: The system unwinders are thread-safe; on 32-bit Windows, `backtrace` holds dbghelp's
    // own mutex. The synchronised form takes a lock that the host may hold while it allocates.
    unsafe { backtrace::trace_unsynchronized(visit) };
}
