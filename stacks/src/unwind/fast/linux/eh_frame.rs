//! Reduces a module's `.eh_frame` to rules. Runs in the signal handler and the allocator hook.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, Expression, FrameDescriptionEntry,
    NativeEndian, Operation, Register, RegisterRule, UnwindContext, UnwindContextStorage,
    UnwindSection, UnwindTableRow,
};

use super::abi;
use super::modules::{self, Module};
use crate::unwind::fast::rules::{CallersSp, Rule};

/// Room for the rules of few registers. gimli's default rows are so large that a lookup takes 37 KB
/// of stack when unoptimised.
struct SmallRows;

impl UnwindContextStorage<usize> for SmallRows {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// The room that reading a rule takes.
pub(super) struct EhFrameReader(Box<UnwindContext<usize, SmallRows>>);

impl EhFrameReader {
    pub(super) fn new() -> Self {
        Self(Box::default())
    }

    /// The rule at an address; `None` if the tables do not have its code.
    pub(super) fn rule(&mut self, module: &Module, address: usize) -> Option<Rule> {
        UnwindTables::of(module)?.rule(address, &mut self.0)
    }
}

type Bytes<'a> = EndianSlice<'a, NativeEndian>;

/// A module's `.eh_frame` and its index, in memory.
struct UnwindTables<'a> {
    index: gimli::ParsedEhFrameHdr<Bytes<'a>>,
    frames: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
}

impl<'a> UnwindTables<'a> {
    fn of(module: &'a Module) -> Option<Self> {
        let from = |start: usize| {
            // SAFETY: The module is loaded. The sections' ends are not known, but gimli reads
            // only entries that the index points to.
            module.range.contains(&start).then(|| unsafe {
                std::slice::from_raw_parts(start as *const u8, module.range.end - start)
            })
        };
        let bases = BaseAddresses::default().set_eh_frame_hdr(module.eh_frame_hdr as u64);
        let index =
            EhFrameHdr::new(from(module.eh_frame_hdr)?, NativeEndian).parse(&bases, 8).ok()?;
        let start = index.eh_frame_ptr().direct().ok()?;
        let mut frames = EhFrame::new(from(start as usize)?, NativeEndian);
        frames.set_vendor(abi::VENDOR);
        Some(Self { index, frames, bases: bases.set_eh_frame(start) })
    }

    fn entry(&self, address: usize) -> Option<FrameDescriptionEntry<Bytes<'a>>> {
        let table = self.index.table()?;
        table
            .fde_for_address(&self.frames, &self.bases, address as u64, EhFrame::cie_from_offset)
            .ok()
    }

    fn frame_setup(&self, address: usize) -> Option<FrameSetup> {
        let (entry, mut context) = (self.entry(address)?, UnwindContext::<_, SmallRows>::new_in());
        let mut rows = entry.rows(&self.frames, &self.bases, &mut context).ok()?;
        let mut size_from_sp = 0;
        while let Some(row) = rows.next_row().ok()? {
            match *row.cfa() {
                CfaRule::RegisterAndOffset { register: abi::SP, offset } => size_from_sp = offset,
                CfaRule::RegisterAndOffset { register: abi::FP, offset } => {
                    let below_fp = usize::try_from(size_from_sp - offset).ok()?;
                    return Some(FrameSetup {
                        next_address: row.start_address() as usize,
                        below_fp,
                    });
                }
                _ => return None,
            }
        }
        None
    }

    fn rule(&self, address: usize, context: &mut UnwindContext<usize, SmallRows>) -> Option<Rule> {
        let entry = self.entry(address)?;
        // The first frames of some fibers have this flag too, for the sake of debuggers.
        let otherwise =
            if entry.is_signal_trampoline() { abi::SIGNAL_FRAME } else { Rule::Unknown };
        Some(self.plain_rule(&entry, address, context).unwrap_or(otherwise))
    }

    fn plain_rule(
        &self,
        entry: &FrameDescriptionEntry<Bytes<'a>>,
        address: usize,
        context: &mut UnwindContext<usize, SmallRows>,
    ) -> Option<Rule> {
        let row = entry.unwind_info_for_address(&self.frames, &self.bases, context, address as u64);
        let row = row.ok()?;
        let saved = |rule| match rule {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(None),
            Some(RegisterRule::Offset(offset)) => i32::try_from(offset).ok().map(Some),
            Some(_) => None,
        };
        let return_address = match row.register(abi::RETURN_ADDRESS) {
            Some(RegisterRule::Undefined) => return Some(Rule::Root),
            rule => saved(rule)?,
        };
        let encoding = entry.cie().encoding();
        let is_fp_saved_at_fp = matches!(row.register(abi::FP), Some(RegisterRule::Expression(it))
            if it.get(&self.frames).is_ok_and(|it| is_frame_pointer(it, encoding)));
        let saved_fp = if is_fp_saved_at_fp { None } else { saved(row.register(abi::FP))? };
        let may_be_realigned = return_address == Some(-8) && saved_fp.is_none();
        let (from_fp, size) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: abi::FP, .. } if is_fp_saved_at_fp => {
                return None;
            }
            CfaRule::RegisterAndOffset { register: register @ (abi::SP | abi::FP), offset } => {
                (register == abi::FP, i32::try_from(offset).ok()?)
            }
            CfaRule::RegisterAndOffset { register, offset: 0 } if may_be_realigned => {
                return Some(Rule::Realigned(CallersSp::Register(register.0)));
            }
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => {
                let expression = expression.get(&self.frames).ok()?;
                if let Some((from_fp, slot, size)) = stored_pointer(expression, encoding) {
                    if is_fp_saved_at_fp {
                        let is_gccs = from_fp && size == 0 && may_be_realigned;
                        return is_gccs.then_some(Rule::Realigned(CallersSp::Stored(slot)));
                    }
                    return Some(Rule::Stored {
                        from_fp,
                        slot,
                        size,
                        return_address: return_address?,
                        saved_fp,
                    });
                }
                (false, abi::plt_frame_size(&expression.0, address)?)
            }
        };
        Some(Rule::Call { from_fp, size, return_address, saved_fp })
    }
}

/// Whether an expression is `breg FP 0`.
fn is_frame_pointer(expression: Expression<Bytes>, encoding: gimli::Encoding) -> bool {
    let mut operations = expression.operations(encoding);
    matches!(
        [operations.next(), operations.next()],
        [Ok(Some(Operation::RegisterOffset { register: abi::FP, offset: 0, .. })), Ok(None)]
    )
}

/// The parts of `breg REGISTER slot; deref; plus_uconst size`, as [`Rule::Stored`] has them.
fn stored_pointer(
    expression: Expression<Bytes>,
    encoding: gimli::Encoding,
) -> Option<(bool, i16, i16)> {
    let mut operations = expression.operations(encoding);
    let mut next = || operations.next().ok();
    let (register @ (abi::SP | abi::FP), offset) = (match next()?? {
        Operation::RegisterOffset { register, offset, .. } => (register, offset),
        Operation::Register { register } => (register, 0),
        _ => return None,
    }) else {
        return None;
    };
    let Some(Operation::Deref { size: 8, space: false, .. }) = next()? else { return None };
    let size = match (next()?, next()?) {
        (Some(Operation::PlusConstant { value }), None) => value,
        (None, _) => 0,
        _ => return None,
    };
    Some((register == abi::FP, offset.try_into().ok()?, size.try_into().ok()?))
}

/// Where the function around `address` starts, by the unwind tables of a module that stays.
pub(crate) fn function_start(module: &Module, address: usize) -> Option<usize> {
    Some(UnwindTables::of(module)?.entry(address)?.initial_address() as usize)
}

/// The point in a function's prologue from which its frame is found by the frame pointer.
pub(super) struct FrameSetup {
    /// Where the prologue goes on.
    pub(super) next_address: usize,
    /// The bytes between the stack pointer and the frame pointer at that point.
    pub(super) below_fp: usize,
}

/// The [`FrameSetup`] of the function around an address, whose module is held in place.
pub(super) fn frame_setup(address: usize) -> Option<FrameSetup> {
    UnwindTables::of(&modules::locate(address)?)?.frame_setup(address)
}
