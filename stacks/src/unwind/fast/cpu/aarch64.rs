//! What the walkers know of aarch64. Runs in the signal handler and the allocator hook.

use std::arch::asm;

use crate::unwind::fast::registers::{Registers, SlotCheck};

/// Each function chooses where it saves its return address.
pub(crate) const RETURN_ADDRESS_BELOW: Option<usize> = None;

/// A return address without its authentication code.
#[inline(always)]
pub(crate) fn code_address(word: usize) -> usize {
    word & ((1 << 48) - 1)
}

/// Whether a function may keep its return address in a register.
pub(crate) const HAS_LINK_REGISTER: bool = true;

impl Registers {
    /// The registers of the calling function, which must keep the result in its own frame.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: Only copies registers. Without `nostack`, the frame is set up by this point.
        unsafe {
            asm!(
                "mov x2, x29", "mov x1, sp", "adr x0, .",
                out("x0") pc, out("x1") sp, out("x2") fp, options(nomem, preserves_flags),
            );
        }
        Self { pc, sp, fp }
    }
}

/// The stack pointer of the calling function.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let sp;
    // SAFETY: Only copies a register.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(nomem, preserves_flags)) };
    sp
}

/// Reads a stack slot. This is assembly, because the slot belongs to no Rust value that we may
/// borrow.
///
/// # Safety
/// The eight bytes at `address` must be mapped and readable.
#[inline(always)]
pub(crate) unsafe fn read_word(address: usize) -> usize {
    let word;
    // SAFETY: The caller vouches for the address.
    unsafe {
        asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    word
}

/// Compares slots with the checks from `check` on, in order, and returns the first that differs.
/// This is assembly, so that it is as fast in a debug build.
///
/// # Safety
/// Some check must differ, and up to that one, the word at each `base + slot` must be readable.
#[inline(always)]
pub(crate) unsafe fn first_difference(
    mut check: *const SlotCheck,
    base: usize,
) -> *const SlotCheck {
    // SAFETY: The caller vouches for the checks and slots, and none is read after a difference.
    unsafe {
        asm!(
            "2:",
            "ldp {word}, {expected}, [{check}], #16",
            "ldr {word}, [{base}, {word}]",
            "cmp {word}, {expected}",
            "b.eq 2b",
            "sub {check}, {check}, #16",
            check = inout(reg) check,
            base = in(reg) base,
            word = out(reg) _,
            expected = out(reg) _,
            options(nostack, readonly),
        );
    }
    check
}
