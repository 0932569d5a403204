//! Linux on aarch64. Runs in the signal handler and the allocator hook.

use gimli::{AArch64, Register};

use crate::unwind::fast::registers::Registers;
use crate::unwind::fast::rules::Rule;

pub(crate) const SP: Register = AArch64::SP;
pub(crate) const FP: Register = AArch64::X29;
pub(crate) const RETURN_ADDRESS: Register = AArch64::X30;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// The bytes below the stack pointer that a signal leaves alone.
pub(crate) const RED_ZONE: usize = 0;

/// The kernel's signal trampoline has no unwind tables here, so a walk ends at it.
pub(crate) const SIGNAL_FRAME: Rule = Rule::Unknown;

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

/// The bytes that a prologue takes from the stack, as far as its usual instructions go.
pub(crate) fn reserved_by_prologue(code: &[u8]) -> usize {
    let subtracted_from_sp = |bytes: &[u8; 4]| {
        let instruction = u32::from_le_bytes(*bytes);
        let shift = if instruction & 1 << 22 == 0 { 0 } else { 12 };
        (instruction & 0xff80_03ff == 0xd100_03ff).then_some((instruction >> 10 & 0xfff) << shift)
    };
    code.as_chunks().0.iter().map_while(subtracted_from_sp).sum::<u32>() as usize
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
