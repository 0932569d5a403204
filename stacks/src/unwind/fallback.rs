//! Captures with the system's unwinder, where ours cannot. Runs in the allocator hook.

use stackspy_process::spare_stack;

use super::system;
use super::walked::Walked;
use crate::RawFrame;

/// Captures the callers of the function that owns the local at address `base`.
pub(super) fn capture(base: usize, stack: &mut Walked, locate: impl Fn(usize) -> RawFrame) {
    stack.clear();
    let mut is_inside = true;
    system::trace(&mut |return_address, sp| {
        // Where the unwinder gives no stack pointers, our frames are cut by name later.
        is_inside &= sp != 0 && (sp <= base || spare_stack::is_spare(sp - 1));
        let address = return_address.wrapping_sub(1);
        is_inside || return_address == 0 || stack.push_code(address, locate(address), sp)
    });
}
