//! What the walkers know of aarch64. Runs in the signal handler and the allocator hook.

use std::arch::asm;

use gimli::{AArch64, Register};

use crate::unwind::linux::registers::Registers;
use crate::unwind::linux::registers::SlotCheck;

pub(crate) const SP: Register = AArch64::SP;
pub(crate) const FP: Register = AArch64::X29;
pub(crate) const RETURN_ADDRESS: Register = AArch64::X30;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// Each function chooses where it saves its return address.
pub(crate) const RETURN_ADDRESS_BELOW: Option<usize> = None;

/// The bytes below the stack pointer that a signal leaves alone.
pub(crate) const RED_ZONE: usize = 0;

/// The kernel's signal trampoline has no unwind tables here, so a walk ends at it.
pub(crate) const SIGNAL_FRAME: Option<[usize; 3]> = None;

/// A return address without its authentication code.
#[inline(always)]
pub(crate) fn code_address(word: usize) -> usize {
    word & ((1 << 48) - 1)
}

/// Always `None`: PLT stubs have no rules on aarch64.
pub(crate) fn plt_frame_size(_: &[u8], _: usize) -> Option<i32> {
    None
}

/// Always false, since code may not be readable on aarch64.
///
/// # Safety
/// The call is always sound here, and unsafe only to match x86-64.
pub(crate) unsafe fn is_plt_stub(_: usize) -> bool {
    false
}

/// Whether a function may keep its return address in a register.
pub(crate) const HAS_LINK_REGISTER: bool = true;

/// The bytes that a prologue takes from the stack, as far as its usual instructions go.
pub(crate) fn reserved_by_prologue(code: &[u8]) -> usize {
    let subtracted_from_sp = |bytes: &[u8; 4]| {
        let instruction = u32::from_le_bytes(*bytes);
        let shift = if instruction & 1 << 22 == 0 { 0 } else { 12 };
        (instruction & 0xff80_03ff == 0xd100_03ff).then_some((instruction >> 10 & 0xfff) << shift)
    };
    code.as_chunks().0.iter().map_while(subtracted_from_sp).sum::<u32>() as usize
}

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

/// The registers of an interrupted thread, and its link register.
#[inline(always)]
pub(crate) fn interrupted(context: &libc::ucontext_t) -> (Registers, Option<usize>) {
    let machine = &context.uc_mcontext;
    let (pc, sp, fp) = (machine.pc as usize, machine.sp as usize, machine.regs[29] as usize);
    (Registers { pc, sp, fp }, Some(machine.regs[30] as usize))
}

/// An interrupted thread's register, by its DWARF number.
pub(crate) fn register(context: &libc::ucontext_t, number: u16) -> Option<usize> {
    Some(*context.uc_mcontext.regs.get(usize::from(number))? as usize)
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
