//! Linux on x86-64. Runs in the signal handler and the allocator hook.

use gimli::{Register, X86_64};

use crate::unwind::fast::cpu::read_word;
use crate::unwind::fast::registers::Registers;
use crate::unwind::fast::rules::Rule;

pub(crate) const SP: Register = X86_64::RSP;
pub(crate) const FP: Register = X86_64::RBP;
pub(crate) const RETURN_ADDRESS: Register = X86_64::RA;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::Default;

/// The bytes below the stack pointer that a signal leaves alone.
pub(crate) const RED_ZONE: usize = 128;

/// The rule of a signal trampoline, whose frame is a `ucontext_t`.
pub(crate) const SIGNAL_FRAME: Rule = {
    let registers = std::mem::offset_of!(libc::ucontext_t, uc_mcontext.gregs) as i32;
    Rule::Signal {
        pc: registers + 8 * libc::REG_RIP,
        sp: registers + 8 * libc::REG_RSP,
        fp: Some(registers + 8 * libc::REG_RBP),
    }
};

/// The frame size in a PLT stub, whose rule is the one expression that linkers emit:
/// `rsp + 8`, and 8 more from byte 11 of each 16 on.
pub(crate) fn plt_frame_size(expression: &[u8], pc: usize) -> Option<i32> {
    const PLT: [u8; 11] = [0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22];
    (expression == PLT).then_some(if pc & 15 >= 11 { 16 } else { 8 })
}

/// Whether a PLT stub starts here: `jmp [rip + …]; push …`. lld gives those no unwind tables.
///
/// # Safety
/// The instruction at `pc` must be readable.
pub(crate) unsafe fn is_plt_stub(pc: usize) -> bool {
    // SAFETY: An aligned word lies in one page.
    let start = pc.is_multiple_of(16).then(|| unsafe { read_word(pc) }.to_le_bytes());
    matches!(start, Some([0xff, 0x25, _, _, _, _, 0x68, _]))
}

/// The bytes that a prologue takes from the stack, as far as its usual instructions go.
pub(crate) fn reserved_by_prologue(mut code: &[u8]) -> usize {
    let mut reserved = 0;
    loop {
        let (bytes, rest) = match code {
            // push
            [0x50..=0x57, rest @ ..] | [0x41, 0x50..=0x57, rest @ ..] => (8, rest),
            // sub rsp
            [0x48, 0x83, 0xec, bytes, rest @ ..] => (u32::from(*bytes), rest),
            [0x48, 0x81, 0xec, a, b, c, d, rest @ ..] => {
                (u32::from_le_bytes([*a, *b, *c, *d]), rest)
            }
            // These instructions align the stack, and probe the page at rsp.
            [0x48, 0x83, 0xe4, _, rest @ ..] | [0x48, 0xc7, 0x04, 0x24, 0, 0, 0, 0, rest @ ..] => {
                (0, rest)
            }
            // A loop of probes down to r11.
            [0x49, 0x89, 0xe3, 0x49, 0x81, 0xeb, a, b, c, d, rest @ ..] => {
                const LOOP_BYTES: usize = 20;
                (u32::from_le_bytes([*a, *b, *c, *d]), rest.get(LOOP_BYTES..).unwrap_or_default())
            }
            _ => return reserved,
        };
        reserved += bytes as usize;
        code = rest;
    }
}

/// The registers of an interrupted thread. There is no link register.
#[inline(always)]
pub(crate) fn interrupted(context: &libc::ucontext_t) -> (Registers, Option<usize>) {
    let register = |index: i32| context.uc_mcontext.gregs[index as usize] as usize;
    let (pc, sp, fp) = (register(libc::REG_RIP), register(libc::REG_RSP), register(libc::REG_RBP));
    (Registers { pc, sp, fp }, None)
}

/// An interrupted thread's register, by its DWARF number.
pub(crate) fn register(context: &libc::ucontext_t, number: u16) -> Option<usize> {
    use libc::*;
    const IN_ORDER: [c_int; 16] = [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
    ];
    Some(context.uc_mcontext.gregs[*IN_ORDER.get(usize::from(number))? as usize] as usize)
}
