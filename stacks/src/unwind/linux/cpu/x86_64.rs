//! x86-64. Runs in the signal handler and the allocator hook.

use std::arch::asm;

use gimli::{Register, X86_64};

use crate::unwind::Registers;
use crate::unwind::linux::shapes::Step;

pub(crate) const SP: Register = X86_64::RSP;
pub(crate) const FP: Register = X86_64::RBP;
pub(crate) const RETURN_ADDRESS: Register = X86_64::RA;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// The bytes below the stack pointer that a signal leaves alone.
pub(crate) const RED_ZONE: usize = 128;

/// Where a signal trampoline's frame holds the interrupted pc, sp and fp: it is a `ucontext_t`.
pub(crate) const SIGNAL_FRAME: Option<[usize; 3]> = {
    let registers = std::mem::offset_of!(libc::ucontext_t, uc_mcontext.gregs);
    Some([
        registers + 8 * libc::REG_RIP as usize,
        registers + 8 * libc::REG_RSP as usize,
        registers + 8 * libc::REG_RBP as usize,
    ])
};

/// A return address as code address.
#[inline(always)]
pub(crate) fn code_address(word: usize) -> usize {
    word
}

/// The frame size in a PLT stub, whose rule is the one expression that linkers emit:
/// `rsp + 8`, and 8 more from byte 11 of each 16 on.
pub(crate) fn plt_frame_size(expression: &[u8], pc: usize) -> Option<i32> {
    const PLT: [u8; 11] = [0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22];
    (expression == PLT).then_some(if pc & 15 >= 11 { 16 } else { 8 })
}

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

/// The registers of an interrupted thread. There is no link register.
#[inline(always)]
pub fn interrupted(context: &libc::ucontext_t) -> (Registers, Option<usize>) {
    let register = |index: i32| context.uc_mcontext.gregs[index as usize] as usize;
    let (pc, sp, fp) = (register(libc::REG_RIP), register(libc::REG_RSP), register(libc::REG_RBP));
    (Registers { pc, sp, fp }, None)
}

/// Calls `function` on the stack that ends at `top`.
///
/// # Safety
/// That stack must be unused, aligned to 16 bytes and large enough.
#[inline(always)]
pub unsafe fn call_on_stack<T>(top: *mut u8, function: extern "C" fn(&mut T), argument: &mut T) {
    // SAFETY: The caller vouches for the stack, and the callee preserves r12.
    unsafe {
        asm!(
            "mov r12, rsp", "mov rsp, rsi", "call rdx", "mov rsp, r12",
            in("rdi") argument, in("rsi") top, in("rdx") function, out("r12") _, clobber_abi("C"),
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
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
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
            "add {step}, 16",
            "mov {found:e}, dword ptr [{step} + 8]",
            "cmp {found}, {reach}",
            "ja 3f",
            "movsxd {origin}, dword ptr [{step} + 12]",
            "mov {found}, [{base} + {found}]",
            "sar {origin}, 63",
            "and {origin}, {base}",
            "sub {found}, {origin}",
            "cmp {found}, [{step}]",
            "je 2b",
            "3:",
            step = inout(reg) step,
            base = in(reg) base,
            reach = in(reg) reach,
            found = out(reg) found,
            origin = out(reg) _,
            options(nostack, readonly),
        );
    }
    (step, found)
}
