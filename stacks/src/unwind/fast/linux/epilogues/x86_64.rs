//! Decodes x86-64 as far as a search for an epilogue needs. Runs in the signal handler and the allocator
//! hook, where a general decoder would not fit: unoptimised, one took over 50 KiB of stack.

use super::effect::{Effect, Pointer, Saved, Transfer};

/// `mov rax, SYS_rt_sigreturn; syscall`, to which a signal's handler returns.
pub(super) const SIGNAL_TRAMPOLINE: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];
pub(super) const DIRECT_CALL_BYTES: usize = 5;

const RSP: u8 = 4;
const RBP: u8 = 5;
const REX_W: u8 = 8;
const REX_R: u8 = 4;
const REX_B: u8 = 1;

/// The tables of opcodes, by the bytes that lead to them.
#[derive(Clone, Copy, PartialEq)]
enum OpcodeMap {
    OneByte,
    After0F,
    After0F38,
    After0F3A,
}

/// What a ModRM byte says, with the bytes that belong to it.
#[derive(Clone, Copy, Default)]
struct Operands {
    /// A register, or a further part of the opcode.
    reg: u8,
    /// The other operand, if that is a register.
    other: Option<u8>,
    /// The other operand, if that is in memory at a register plus a distance.
    address: Option<(u8, i32)>,
}

/// The bytes that are yet to be read.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A signed number. Only those of one and of four bytes have their value.
    fn number(&mut self, bytes: usize) -> Option<i32> {
        Some(match *self.0.split_off(..bytes)? {
            [byte] => (byte as i8).into(),
            [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
            _ => 0,
        })
    }

    fn opcode(&mut self, first: u8) -> Option<(OpcodeMap, u8)> {
        use OpcodeMap::*;
        let numbered = |number: u8| {
            [After0F, After0F38, After0F3A].get(usize::from(number).checked_sub(1)?).copied()
        };
        let map = match first {
            0x0f => match self.byte()? {
                0x38 => After0F38,
                0x3a => After0F3A,
                opcode => return Some((After0F, opcode)),
            },
            // The prefixes VEX, in two lengths, and EVEX.
            0xc5 => self.number(1).map(|_| After0F)?,
            0xc4 => (numbered(self.byte()? & 31)?, self.number(1)?).0,
            0x62 => (numbered(self.byte()? & 7)?, self.number(2)?).0,
            opcode => return Some((OneByte, opcode)),
        };
        Some((map, self.byte()?))
    }

    fn operands(&mut self, rex: u8) -> Option<Operands> {
        const NO_INDEX: u8 = 4;
        let extended = |number: u8, bit: u8| number & 7 | if rex & bit == 0 { 0 } else { 8 };
        let modrm = self.byte()?;
        let (mode, reg) = (modrm >> 6, extended(modrm >> 3, REX_R));
        if mode == 3 {
            return Some(Operands { reg, other: Some(extended(modrm, REX_B)), address: None });
        }
        let sib = if modrm & 7 == RSP { Some(self.byte()?) } else { None };
        let base = sib.unwrap_or(modrm);
        let has_base = mode != 0 || base & 7 != RBP;
        let distance = self.number(if has_base { [0, 1, 4][usize::from(mode)] } else { 4 })?;
        let is_plain = has_base && sib.is_none_or(|sib| sib >> 3 & 7 == NO_INDEX);
        Some(Operands {
            reg,
            other: None,
            address: is_plain.then_some((extended(base, REX_B), distance)),
        })
    }
}

/// The length and the effect of the first instruction.
pub(super) fn decode(code: &[u8]) -> Option<(usize, Effect)> {
    let (mut reader, mut is_16_bit, mut rex) = (Reader(code), false, 0);
    let first = loop {
        match reader.byte()? {
            0x66 => is_16_bit = true,
            0x26 | 0x2e | 0x36 | 0x3e | 0x64 | 0x65 | 0x67 | 0xf0 | 0xf2 | 0xf3 => {}
            prefix @ 0x40..=0x4f => rex = prefix,
            first => break first,
        }
    };
    let (map, opcode) = reader.opcode(first)?;
    let operands = if has_modrm(map, opcode) { reader.operands(rex)? } else { Operands::default() };
    let word = if is_16_bit && rex & REX_W == 0 { 2 } else { 4 };
    let immediate = reader.number(match (map, opcode) {
        (OpcodeMap::OneByte, 0xb8..=0xbf) if rex & REX_W != 0 => 8,
        (OpcodeMap::OneByte, 0xf6 | 0xf7) if operands.reg & 7 > 1 => 0,
        _ => immediate_bytes(map, opcode, word),
    })?;
    let effect = match (map, opcode) {
        (OpcodeMap::OneByte, _) => effect_of(opcode, rex, operands, immediate),
        (OpcodeMap::After0F, 0x0b) => Effect::Halt,
        (OpcodeMap::After0F, 0x1f) => Effect::Padding,
        (OpcodeMap::After0F, 0x80..=0x8f) => Effect::Branch(immediate),
        _ => Effect::None,
    };
    Some((code.len() - reader.0.len(), effect))
}

fn has_modrm(map: OpcodeMap, opcode: u8) -> bool {
    match (map, opcode) {
        (OpcodeMap::OneByte, 0x00..=0x3f) => opcode & 4 == 0,
        (OpcodeMap::OneByte, _) => matches!(
            opcode,
            0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc6 | 0xc7 | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff
        ),
        (OpcodeMap::After0F, _) => !matches!(
            opcode,
            0x05..=0x0b | 0x30..=0x37 | 0x77 | 0x80..=0x8f | 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf
        ),
        _ => true,
    }
}

/// `word` is the size of an immediate that follows the size of the operands.
fn immediate_bytes(map: OpcodeMap, opcode: u8, word: usize) -> usize {
    match map {
        OpcodeMap::OneByte => match opcode {
            0x00..=0x3f if opcode & 7 == 4 => 1,
            0x00..=0x3f if opcode & 7 == 5 => word,
            0x6a | 0x6b | 0x70..=0x80 | 0x83 | 0xa8 | 0xb0..=0xb7 | 0xc0 | 0xc1 | 0xc6 => 1,
            0xcd | 0xe0..=0xe7 | 0xeb | 0xf6 => 1,
            0x68 | 0x69 | 0x81 | 0xa9 | 0xb8..=0xbf | 0xc7 | 0xf7 => word,
            0xc2 => 2,
            0xc8 => 3,
            0xe8 | 0xe9 => 4,
            0xa0..=0xa3 => 8,
            _ => 0,
        },
        OpcodeMap::After0F => match opcode {
            0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6 => 1,
            0x80..=0x8f => 4,
            _ => 0,
        },
        OpcodeMap::After0F38 => 0,
        OpcodeMap::After0F3A => 1,
    }
}

fn effect_of(opcode: u8, rex: u8, operands: Operands, immediate: i32) -> Effect {
    let Operands { reg, other, address } = operands;
    let named = (opcode & 7 == RBP && rex & REX_B == 0).then_some(Saved::FramePointer);
    let push = |register| Transfer {
        is_load: false,
        registers: [register, None],
        offset: -8,
        moves_sp: -8,
    };
    let set_sp = |from: Option<(u8, i32)>| match from {
        Some((RSP, bytes)) => Effect::SetSp(Pointer::Stack, bytes),
        Some((RBP, bytes)) => Effect::SetSp(Pointer::Frame, bytes),
        _ => Effect::ChangeSp,
    };
    match (opcode, reg & 7) {
        (0x50..=0x57, _) => Effect::Transfer(push(named)),
        (0x58..=0x5f, _) => Effect::Transfer(Transfer::pop(named)),
        (0x68 | 0x6a | 0x9c, _) | (0xff, 6) => Effect::Transfer(push(None)),
        (0x8f | 0x9d, _) => Effect::Transfer(Transfer::pop(None)),
        (0x70..=0x7f | 0xe0..=0xe3, _) => Effect::Branch(immediate),
        (0x90, _) => Effect::Padding,
        (0xc3, _) => Effect::Return,
        (0xc9, _) => Effect::Leave,
        (0xcc | 0xf4, _) => Effect::Halt,
        (0xe8, _) => Effect::Call(Some(immediate)),
        (0xe9 | 0xeb, _) => Effect::Jump(Some(immediate)),
        (0xff, 2) => Effect::Call(None),
        (0xff, 4) => Effect::Jump(None),
        _ if rex & REX_W == 0 => Effect::None,
        // add, sub and and, with an immediate
        (0x81 | 0x83, 0) if other == Some(RSP) => Effect::SetSp(Pointer::Stack, immediate),
        (0x81 | 0x83, 5) if other == Some(RSP) => {
            Effect::SetSp(Pointer::Stack, immediate.wrapping_neg())
        }
        (0x81 | 0x83, 4) if other == Some(RSP) => Effect::ChangeSp,
        // mov in both directions, and lea
        (0x89, _) if (other, reg) == (Some(RBP), RSP) => Effect::SetFp(0),
        (0x8b, _) if (reg, other) == (RBP, Some(RSP)) => Effect::SetFp(0),
        (0x89, _) if other == Some(RSP) => set_sp(Some((reg, 0))),
        (0x8b, _) if reg == RSP => set_sp(other.map(|register| (register, 0))),
        (0x8d, _) if reg == RSP => set_sp(address),
        // add, and and sub, with a register
        (0x01 | 0x21 | 0x29, _) if other == Some(RSP) => Effect::ChangeSp,
        (0x03 | 0x23 | 0x2b, _) if reg == RSP => Effect::ChangeSp,
        _ => Effect::None,
    }
}
