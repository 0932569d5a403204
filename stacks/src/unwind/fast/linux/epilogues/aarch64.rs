//! Decodes aarch64 as far as a search for an epilogue needs. Runs in the signal handler and the allocator
//! hook.

use super::effect::{Effect, Pointer, Saved, Transfer};

/// `mov x8, SYS_rt_sigreturn; svc 0`, to which a signal's handler returns.
pub(super) const SIGNAL_TRAMPOLINE: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
pub(super) const DIRECT_CALL_BYTES: usize = 4;

const FP: u32 = 29;
const LINK: u32 = 30;
const SP: u32 = 31;
/// GCC puts the size of a large frame into one of these registers.
const SIZE_REGISTERS: [u32; 2] = [12, 13];

#[derive(Clone, Copy)]
struct Instruction(u32);

impl Instruction {
    fn is(self, mask: u32, pattern: u32) -> bool {
        self.0 & mask == pattern
    }

    fn bit(self, at: u32) -> bool {
        self.field(at, 1) == 1
    }

    fn field(self, lowest: u32, bits: u32) -> u32 {
        self.0 >> lowest & ((1 << bits) - 1)
    }

    fn signed_field(self, lowest: u32, bits: u32) -> i32 {
        (self.0 << (32 - lowest - bits)) as i32 >> (32 - bits)
    }

    /// The register that gets the result, or that is stored.
    fn first(self) -> u32 {
        self.field(0, 5)
    }

    /// The register that is added to, or that holds the address.
    fn base(self) -> u32 {
        self.field(5, 5)
    }
}

/// The length and the effect of the first instruction.
pub(super) fn decode(code: &[u8]) -> Option<(usize, Effect)> {
    let instruction = Instruction(u32::from_le_bytes(*code.first_chunk()?));
    let effect = control(instruction)
        .or_else(|| arithmetic(instruction))
        .or_else(|| transfer(instruction).map(Effect::Transfer));
    Some((4, effect.unwrap_or(Effect::None)))
}

fn control(it: Instruction) -> Option<Effect> {
    let distance = |lowest, bits| (it.signed_field(lowest, bits) - 1) * 4;
    Some(match it.0 {
        0xd503_201f => Effect::Padding,
        // ret, retaa and retab
        0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff => Effect::Return,
        // br x16 and br x17, by which GCC makes indirect tail calls
        0xd61f_0200 | 0xd61f_0220 => Effect::Return,
        // udf and brk
        _ if it.is(0xffff_0000, 0) || it.is(0xffe0_001f, 0xd420_0000) => Effect::Halt,
        // blr; then br, and ret by another register
        _ if it.is(0xffff_fc1f, 0xd63f_0000) => Effect::Call(None),
        _ if it.is(0xffbf_fc1f, 0xd61f_0000) => Effect::Jump(None),
        _ if it.is(0xfc00_0000, 0x9400_0000) => Effect::Call(Some(distance(0, 26))),
        _ if it.is(0xfc00_0000, 0x1400_0000) => Effect::Jump(Some(distance(0, 26))),
        // b with a condition, cbz and cbnz; then tbz and tbnz
        _ if it.is(0xff00_0000, 0x5400_0000) || it.is(0x7e00_0000, 0x3400_0000) => {
            Effect::Branch(distance(5, 19))
        }
        _ if it.is(0x7e00_0000, 0x3600_0000) => Effect::Branch(distance(5, 14)),
        _ => return None,
    })
}

fn arithmetic(it: Instruction) -> Option<Effect> {
    let sign = if it.bit(30) { -1 } else { 1 };
    // add and sub with an immediate, which mov is too if it names the stack pointer
    if it.is(0xbf80_0000, 0x9100_0000) {
        let bytes = sign * (it.field(10, 12) << if it.bit(22) { 12 } else { 0 }) as i32;
        return match (it.first(), it.base()) {
            (SP, SP) => Some(Effect::SetSp(Pointer::Stack, bytes)),
            (SP, FP) => Some(Effect::SetSp(Pointer::Frame, bytes)),
            (SP, _) => Some(Effect::ChangeSp),
            (FP, SP) => Some(Effect::SetFp(bytes)),
            _ => None,
        };
    }
    // add sp, sp, and sub sp, sp, with a whole register
    if it.is(0xbfe0_ffff, 0x8b20_63ff) {
        return Some(Effect::MoveSpBySize(it.field(16, 5), sign));
    }
    // add and sub with a register in any other form; and with an immediate
    if it.first() == SP && (it.is(0xbfe0_0000, 0x8b20_0000) || it.is(0xff80_0000, 0x9200_0000)) {
        return Some(Effect::ChangeSp);
    }
    // movz, movn and movk
    if SIZE_REGISTERS.contains(&it.first()) && it.is(0x1f80_0000, 0x1280_0000) {
        let is_plain = it.is(0xffe0_0000, 0xd280_0000);
        return Some(Effect::SetSize(it.first(), is_plain.then_some(it.field(5, 16) as i32)));
    }
    None
}

fn transfer(it: Instruction) -> Option<Transfer> {
    const ADDS_AFTER: u32 = 1;
    const ADDS_BEFORE: u32 = 3;
    if it.base() != SP {
        return None;
    }
    let (is_vector, size) = (it.bit(26), it.field(30, 2));
    let (indexing, bytes, registers) = if it.is(0x3a00_0000, 0x2800_0000) {
        // ldp and stp
        let scale = if is_vector { 4 << size } else { 4 << (size / 2) };
        let registers =
            (!is_vector && scale == 8).then(|| [it.first(), it.field(10, 5)].map(saved));
        (it.field(23, 2), it.signed_field(15, 7) * scale, registers)
    } else if it.is(0x3b20_0400, 0x3800_0400) {
        // ldr and str that move the stack pointer
        let registers = (!is_vector && size == 3).then(|| [saved(it.first()), None]);
        (it.field(10, 2), it.signed_field(12, 9), registers)
    } else if it.is(0xff80_0000, 0xf900_0000) {
        // ldr and str of a whole register, at an offset
        (0, it.field(10, 12) as i32 * 8, Some([saved(it.first()), None]))
    } else {
        return None;
    };
    let (offset, moves_sp) = match indexing {
        ADDS_AFTER => (0, bytes),
        ADDS_BEFORE => (bytes, bytes),
        _ => (bytes, 0),
    };
    Some(Transfer {
        is_load: it.bit(22),
        registers: registers.unwrap_or_default(),
        offset,
        moves_sp,
    })
}

fn saved(register: u32) -> Option<Saved> {
    match register {
        FP => Some(Saved::FramePointer),
        LINK => Some(Saved::Link),
        _ => None,
    }
}
