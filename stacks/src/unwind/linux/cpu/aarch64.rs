//! aarch64. Runs in the signal handler and the allocator hook.

use std::arch::asm;

use gimli::{AArch64, Register};

use crate::unwind::Registers;
use crate::unwind::linux::shapes::Step;

pub(crate) const SP: Register = AArch64::SP;
pub(crate) const FP: Register = AArch64::X29;
pub(crate) const RETURN_ADDRESS: Register = AArch64::X30;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

/// The bytes below the stack pointer that a signal leaves alone.
pub(crate) const RED_ZONE: usize = 0;

/// The kernel's signal trampoline has no unwind tables here, so a walk ends at it.
pub(crate) const SIGNAL_FRAME: Option<[usize; 3]> = None;

/// A return address without its authentication code.
#[inline(always)]
pub(crate) fn code_address(word: usize) -> usize {
    word & ((1 << 48) - 1)
}

/// PLT stubs have no rules here.
pub(crate) fn plt_frame_size(_: &[u8], _: usize) -> Option<i32> {
    None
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
pub fn interrupted(context: &libc::ucontext_t) -> (Registers, Option<usize>) {
    let machine = &context.uc_mcontext;
    let (pc, sp, fp) = (machine.pc as usize, machine.sp as usize, machine.regs[29] as usize);
    (Registers { pc, sp, fp }, Some(machine.regs[30] as usize))
}

/// The stack pointer of the calling function.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let sp;
    // SAFETY: Only copies a register.
    unsafe { asm!("mov {}, sp", out(reg) sp, options(nomem, preserves_flags)) };
    sp
}

/// Calls `function` on the stack that ends at `top`.
///
/// # Safety
/// That stack must be unused, aligned to 16 bytes and large enough.
#[inline(always)]
pub unsafe fn call_on_stack<T>(top: *mut u8, function: extern "C" fn(&mut T), argument: &mut T) {
    // SAFETY: The caller vouches for the stack, and the callee preserves x20.
    unsafe {
        asm!(
            "mov x20, sp", "mov sp, x1", "blr x2", "mov sp, x20",
            in("x0") argument, in("x1") top, in("x2") function, out("x20") _, clobber_abi("C"),
        );
    }
}

/// Reads a stack slot. In assembly, because the slot belongs to no Rust value that we may borrow.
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

/// Compares slots with the steps after `step`, in order. Returns the first step that differs,
/// with what its slot holds, or the first whose offset is above `reach`.
///
/// # Safety
/// The steps after `step` must end in one whose offset is above `reach`, and the words at
/// `base..=base + reach` must be readable.
#[inline(always)]
pub(crate) unsafe fn first_difference(
    mut step: *const Step,
    base: usize,
    reach: usize,
) -> (*const Step, usize) {
    let found;
    // SAFETY: The caller vouches for the steps, and no slot beyond `reach` is read.
    unsafe {
        asm!(
            "2:",
            "ldp {expected}, {rest}, [{step}, #16]!",
            "mov {found:w}, {rest:w}",
            "cmp {found}, {reach}",
            "b.hi 3f",
            "ldr {found}, [{base}, {found}]",
            "and {rest}, {base}, {rest}, asr #63",
            "sub {found}, {found}, {rest}",
            "cmp {found}, {expected}",
            "b.eq 2b",
            "3:",
            step = inout(reg) step,
            base = in(reg) base,
            reach = in(reg) reach,
            found = out(reg) found,
            expected = out(reg) _,
            rest = out(reg) _,
            options(nostack, readonly),
        );
    }
    (step, found)
}
