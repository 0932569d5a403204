//! A thread's stack on Windows. Runs in the allocator hook.

use std::ops::Range;

/// The committed part of the stack that this thread is on. It changes as the stack grows, and when
/// the thread switches to a fiber.
#[inline(always)]
pub fn bounds() -> Range<usize> {
    let (start, end);
    // SAFETY: `gs` points to the thread's `NT_TIB`, whose `StackBase` and `StackLimit` these are.
    unsafe {
        std::arch::asm!(
            "mov {end}, gs:[8]", "mov {start}, gs:[16]",
            end = out(reg) end, start = out(reg) start, options(nostack, readonly, preserves_flags),
        );
    }
    start..end
}
