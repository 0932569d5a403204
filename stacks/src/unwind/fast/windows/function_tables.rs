//! Reduces a module's function table to rules. Runs in the allocator hook, and while a thread is
//! suspended.
//!
//! The table describes only prologues. A thread that has stopped in an epilogue is known by its code.

use pe_unwind_info::x86_64::{
    FunctionTableEntries, Register, RuntimeFunction, UnwindInfo, UnwindInfoFlags, UnwindOperation,
};
use stackspy_process::os::images::Image;

use super::modules::Module;
use crate::unwind::fast::place::{Place, rule_of_frame};
use crate::unwind::fast::rules::{Rule, Standing};

/// The rule of a function that has no entry, and of any at its first instruction.
const LEAF: Rule = Rule::Call { from_fp: false, size: 8, return_address: Some(-8), saved_fp: None };
/// The most entries that continue one another. A damaged table may have a loop.
const LONGEST_CHAIN: usize = 32;

pub(crate) struct RuleReader;

impl RuleReader {
    pub(crate) fn new() -> Self {
        Self
    }

    /// The module must stay mapped meanwhile.
    pub(crate) fn rule(&mut self, module: &Module, address: usize, standing: Standing) -> Rule {
        // SAFETY: The module is held in place by its caller's walk.
        let tables = unsafe { FunctionTables::of(&module.image) };
        tables.rule((address - module.image.range.start) as u32, standing)
    }
}

/// The offset at which the function around an offset starts, if it has an entry.
///
/// # Safety
/// The image must stay mapped meanwhile.
pub(crate) unsafe fn function_start(image: &Image, offset: u32) -> Option<u32> {
    // SAFETY: The caller vouches for the image.
    Some(unsafe { FunctionTables::of(image) }.entries.lookup(offset)?.begin_address.get())
}

/// A module in memory. All addresses are offsets in it.
struct FunctionTables<'a> {
    image: &'a [u8],
    entries: FunctionTableEntries<'a>,
}

impl<'a> FunctionTables<'a> {
    /// # Safety
    /// The image must stay mapped while the result is used.
    unsafe fn of(image: &'a Image) -> Self {
        // SAFETY: The caller vouches for the image.
        let bytes = unsafe { image.bytes() };
        let entries = bytes.get(image.function_table.clone()).unwrap_or_default();
        Self { image: bytes, entries: FunctionTableEntries::parse(entries) }
    }

    fn rule(&self, address: u32, standing: Standing) -> Rule {
        let Some(function) = self.entries.lookup(address) else {
            // Only a function that calls nothing may lack an entry.
            return if standing == Standing::InCall { Rule::WithoutTables } else { LEAF };
        };
        let code = self.image.get(address as usize..function.end_address.get() as usize);
        let code = code.filter(|_| standing == Standing::Interrupted).unwrap_or_default();
        // A jump changes nothing on the stack, whether it stays in the function or is a tail call.
        let jump = match *code {
            [0xeb, distance, ..] => 2 + i32::from(distance as i8),
            [0xe9, a, b, c, d, ..] => i32::from_le_bytes([a, b, c, d]).wrapping_add(5),
            _ => return rule_of_epilogue(code).unwrap_or_else(|| self.rule_of_entry(address)),
        };
        self.rule_of_entry(address.wrapping_add_signed(jump))
    }

    fn rule_of_entry(&self, address: u32) -> Rule {
        match self.entries.lookup(address) {
            Some(function) => self.undo_prologue(function, address).unwrap_or(Rule::Unknown),
            None => LEAF,
        }
    }

    /// Follows the operations of as much of the prologue as has run, the last one first.
    fn undo_prologue(&self, mut function: &'a RuntimeFunction, address: u32) -> Option<Rule> {
        let mut has_run = address.checked_sub(function.begin_address.get())?;
        let (mut sp, mut saved_fp) = (Place::STACK_POINTER, None::<Place>);
        for _ in 0..LONGEST_CHAIN {
            let bytes = self.image.get(function.unwind_info_address.get() as usize..)?;
            let info = UnwindInfo::parse(bytes)?;
            let frame = frame_base(&info, has_run, sp)?;
            let operations = info.unwind_operations().filter(|&(end, _)| u32::from(end) <= has_run);
            for (_, operation) in operations {
                match operation {
                    UnwindOperation::PopNonVolatile(register) => {
                        if register == Register::RBP {
                            saved_fp = Some(sp);
                        }
                        sp = sp.plus(8)?;
                    }
                    UnwindOperation::UnStackAlloc(bytes) => sp = sp.plus(bytes)?,
                    UnwindOperation::RestoreSPFromFP => sp = frame,
                    UnwindOperation::ReadNonVolatile(Register::RBP, offset) => {
                        let base =
                            info.frame_register().map_or(0, |_| info.frame_register_offset());
                        saved_fp = Some(frame.plus(info.resolve_offset(|_| base.into(), offset))?);
                    }
                    UnwindOperation::PopMachineFrame { error_code } => {
                        return rule_of_machine_frame(
                            sp.plus(8 * i32::from(error_code))?,
                            saved_fp,
                        );
                    }
                    _ => {}
                }
            }
            if !info.flags().contains(UnwindInfoFlags::CHAININFO) {
                return rule_of_call(sp, saved_fp);
            }
            // The codes are padded to an even number, which `UnwindInfo::trailer` overlooks.
            let chained = 4 + 2 * usize::from(info.unwind_codes_len).next_multiple_of(2);
            function = FunctionTableEntries::parse(bytes.get(chained..)?).next()?;
            has_run = u32::MAX;
        }
        None
    }
}

/// The place from which an entry counts its saved registers; `None` if that takes a register that
/// walks do not keep.
fn frame_base(info: &UnwindInfo, has_run: u32, sp: Place) -> Option<Place> {
    let is_yet_to_be_set = info.unwind_operations().any(|(end, operation)| {
        matches!(operation, UnwindOperation::RestoreSPFromFP) && u32::from(end) > has_run
    });
    match info.frame_register().filter(|_| !is_yet_to_be_set) {
        None => Some(sp),
        Some(Register::RBP) => {
            Some(Place { from_fp: true, offset: -i32::from(info.frame_register_offset()) })
        }
        Some(_) => None,
    }
}

fn rule_of_call(return_address: Place, saved_fp: Option<Place>) -> Option<Rule> {
    rule_of_frame(return_address.plus(8)?, Some(return_address), saved_fp)
}

/// The processor saves the stack pointer three words after the program counter.
fn rule_of_machine_frame(pc: Place, saved_fp: Option<Place>) -> Option<Rule> {
    if pc.from_fp || saved_fp.is_some_and(|place| place.from_fp) {
        return None;
    }
    let fp = saved_fp.map(|place| place.offset);
    Some(Rule::Signal { pc: pc.offset, sp: pc.plus(24)?.offset, fp })
}

/// The rule where only pops and a return or a tail call are left. Before that, the frame is whole.
fn rule_of_epilogue(mut code: &[u8]) -> Option<Rule> {
    let (mut sp, mut saved_fp) = (Place::STACK_POINTER, None);
    loop {
        code = match code {
            // pop
            [0x5d, rest @ ..] => {
                saved_fp = Some(sp);
                rest
            }
            [0x58..=0x5f, rest @ ..] | [0x41, 0x58..=0x5f, rest @ ..] => rest,
            // ret; jmp [rip + …]; and any indirect jump with REX.W, by which compilers mark a tail call.
            [0xc3, ..] | [0xf3, 0xc3, ..] | [0xff, 0x25, ..] => return rule_of_call(sp, saved_fp),
            [0x48..=0x4f, 0xff, operand, ..] if operand & 0x38 == 0x20 => {
                return rule_of_call(sp, saved_fp);
            }
            [0xe9 | 0xeb, ..] if sp.offset > 0 => return rule_of_call(sp, saved_fp),
            _ => return None,
        };
        sp = sp.plus(8)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `push rbp; push rsi; sub rsp, 56; lea rbp, [rsp + 32]`, then a body and an epilogue at 16.
    const CODE: [u8; 32] = [
        0x55, 0x56, 0x48, 0x83, 0xec, 56, 0x48, 0x8d, 0x6c, 0x24, 32, 0x90, 0xeb, 0xfd, 0xeb, 0x30,
        0x48, 0x83, 0xc4, 56, 0x5e, 0x5d, 0x48, 0xff, 0xe0, 0x90, 0x90, 0x90, 0x90, 0x90, 0x90,
        0x90,
    ];
    const PROLOGUE: [u8; 12] = [1, 11, 4, 0x25, 11, 0x03, 6, 0x62, 2, 0x60, 1, 0x50];
    /// A part of that function with one more code, so that padding comes before the entry of the whole.
    const CHAINED: [u8; 20] =
        [0x21, 0, 1, 0x25, 0, 0x30, 0, 0, 0, 0, 0, 0, 32, 0, 0, 0, 128, 0, 0, 0];
    /// Saves rbp in its caller's frame, as MSVC does, and takes 40 bytes.
    const SAVES_ABOVE: [u8; 10] = [1, 0, 3, 0, 0, 0x54, 7, 0, 0, 0x42];
    const MACHINE_FRAME: [u8; 8] = [1, 0, 2, 0, 0, 0x42, 0, 0x0a];

    fn rule(address: u32, standing: Standing) -> Rule {
        let mut image = [0x90; 256];
        let parts = [
            (0, &CODE[..]),
            (128, &PROLOGUE),
            (144, &CHAINED),
            (176, &SAVES_ABOVE),
            (192, &MACHINE_FRAME),
        ];
        parts.iter().for_each(|&(at, bytes)| image[at..at + bytes.len()].copy_from_slice(bytes));
        let entries = [0u32, 32, 128, 32, 40, 144, 40, 48, 176, 48, 56, 192].map(u32::to_le_bytes);
        let entries = FunctionTableEntries::parse(entries.as_flattened());
        FunctionTables { image: &image, entries }.rule(address, standing)
    }

    fn call(from_fp: bool, size: i32, saved_fp: Option<i32>) -> Rule {
        Rule::Call { from_fp, size, return_address: Some(-8), saved_fp }
    }

    #[test]
    fn a_function_has_its_rule_at_each_instruction() {
        let from_sp = |size| call(false, size, Some(-16));
        let whole = call(true, 48, Some(-16));
        let expected = [
            (0, LEAF),
            (1, from_sp(16)),
            (2, from_sp(24)),
            (6, from_sp(80)),
            (11, whole),
            // A jump within the function, and one to a function without an entry.
            (12, whole),
            (14, LEAF),
            (16, whole),
            (20, from_sp(24)),
            (21, from_sp(16)),
            (22, LEAF),
        ];
        for (address, expected) in expected {
            assert_eq!(rule(address, Standing::Interrupted), expected, "at {address}");
        }
        // The last byte of a call may look like any instruction.
        assert_eq!(rule(21, Standing::InCall), whole);
    }

    #[test]
    fn the_entries_that_only_other_compilers_and_the_system_make_are_followed() {
        assert_eq!(rule(36, Standing::InCall), call(true, 48, Some(-16)));
        assert_eq!(rule(44, Standing::InCall), call(false, 48, Some(8)));
        assert_eq!(rule(52, Standing::InCall), Rule::Signal { pc: 40, sp: 64, fp: None });
        assert_eq!(rule(64, Standing::InCall), Rule::WithoutTables);
    }
}
