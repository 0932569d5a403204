//! What the walkers know of x86-64. Runs in the signal handler and the allocator hook.

use std::arch::asm;

use crate::unwind::fast::registers::{Registers, SlotCheck};

/// How far below the caller's stack pointer every return address lies, if that is fixed.
pub(crate) const RETURN_ADDRESS_BELOW: Option<usize> = Some(8);

/// A return address as code address.
#[inline(always)]
pub(crate) fn code_address(word: usize) -> usize {
    word
}

/// Whether a function may keep its return address in a register.
pub(crate) const HAS_LINK_REGISTER: bool = false;

impl Registers {
    /// The registers of the calling function, which must keep the result in its own frame.
    #[inline(always)]
    pub fn here() -> Self {
        let (pc, sp, fp);
        // SAFETY: Only copies registers. Without `nostack`, the frame is set up by this point.
        unsafe {
            asm!(
                "mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip]",
                out("rax") pc, out("rcx") sp, out("rdx") fp, options(nomem, preserves_flags),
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
    unsafe { asm!("mov {}, rsp", out(reg) sp, options(nomem, preserves_flags)) };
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
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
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
            // The loop is unrolled, since taken branches crowd the host's own out of the
            // predictor's history.
            "2:",
            ".irp at, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            "mov {word}, [{check} + 16 * \\at]",
            "mov {word}, [{base} + {word}]",
            "cmp {word}, [{check} + 16 * \\at + 8]",
            "jne 3\\at\\()f",
            ".endr",
            "add {check}, 256",
            "jmp 2b",
            // One exit for each position, which moves the pointer there.
            ".irp at, 15,14,13,12,11,10,9,8,7,6,5,4,3,2,1",
            "3\\at: add {check}, 16 * \\at",
            "jmp 30f",
            ".endr",
            "30:",
            check = inout(reg) check,
            base = in(reg) base,
            word = out(reg) _,
            options(nostack, readonly),
        );
    }
    check
}
