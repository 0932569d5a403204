//! Reduces a module's unwind tables to one small rule per address, and caches those.
//! Runs in the signal handler and the allocator hook.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, Expression, FrameDescriptionEntry,
    NativeEndian, Operation, Register, RegisterRule, UnwindContext, UnwindContextStorage,
    UnwindSection, UnwindTableRow,
};
use hashbrown::HashMap;

use super::cpu;
use super::modules::{self, Module};
use crate::RawFrame;
use crate::guest::Unwinding;

/// How to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The usual case. The caller's stack pointer is a register plus `size`, and the saved words
    /// lie at offsets from that.
    Call {
        /// Whether `size` is added to the frame pointer, and not to the stack pointer.
        from_fp: bool,
        /// The bytes from that register to the caller's stack pointer.
        size: i32,
        /// The offset of the return address; `None` while it is in the link register.
        return_address: Option<i32>,
        /// The offset of the caller's frame pointer; `None` if the register is unchanged.
        saved_fp: Option<i32>,
    },
    /// The caller's stack pointer is the word at `slot`, plus `size`. The saved words lie at
    /// offsets from it. Functions that align their stacks work so, as OpenSSL's do, and a fiber's
    /// first frame.
    Stored {
        /// Whether `slot` is an offset from the frame pointer, not the stack pointer.
        from_fp: bool,
        /// The offset of the word that holds the stored pointer.
        slot: i16,
        /// The bytes from the stored pointer to the caller's stack pointer.
        size: i16,
        /// The offset of the return address.
        return_address: i32,
        /// The offset of the caller's frame pointer; `None` if the register is unchanged.
        saved_fp: Option<i32>,
    },
    /// GCC's frame for a function that both aligns its stack and grows it. The return address lies
    /// below the caller's stack pointer, and the frame pointer, once it is set, points to the caller's.
    Realigned(CallersSp),
    /// The frame that the kernel makes for a signal handler.
    Signal,
    /// The thread's first frame.
    Root,
    /// The tables have a rule that needs more than three registers, or none at all.
    Unknown,
}

/// Where a [realigned](Rule::Realigned) frame has its caller's stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallersSp {
    /// In the word at this offset from the frame pointer.
    Stored(i16),
    /// In the register with this DWARF number, during the prologue and the epilogue.
    Register(u16),
}

impl Rule {
    pub(super) fn of_generated(unwinding: Unwinding) -> Self {
        let with_record = |from_fp, size| Self::Call {
            from_fp,
            size,
            return_address: Some(-8),
            saved_fp: Some(-16),
        };
        match unwinding {
            Unwinding::FramePointer => with_record(true, 16),
            Unwinding::FixedSize(bytes) => {
                bytes.try_into().map_or(Self::Unknown, |size| with_record(false, size))
            }
            Unwinding::NoFrame if cpu::HAS_LINK_REGISTER => {
                Self::Call { from_fp: false, size: 0, return_address: None, saved_fp: None }
            }
            Unwinding::NoFrame => {
                Self::Call { from_fp: false, size: 8, return_address: Some(-8), saved_fp: None }
            }
            Unwinding::Unknown => Self::Unknown,
        }
    }
}

/// What is known of a code address.
#[derive(Clone, Copy, Debug)]
pub struct Code {
    /// The address, in its module.
    pub frame: RawFrame,
    /// How to get from a frame at the address to its caller.
    pub rule: Rule,
    /// Whether the same address will always mean the same code.
    pub is_permanent: bool,
}

impl Code {
    /// Code outside the known modules.
    pub(super) fn unknown(address: usize) -> Self {
        Self { frame: RawFrame::absolute(address), rule: Rule::Unknown, is_permanent: false }
    }
}

/// Room for the rules of few registers. gimli's default rows are so large that a lookup takes 37 KB
/// of stack when unoptimised.
struct SmallRows;

impl UnwindContextStorage<usize> for SmallRows {
    type Rules = [(Register, RegisterRule<usize>); 24];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// A cache of rules, for one walker.
pub struct Rules {
    known: HashMap<RawFrame, Rule>,
    may_grow: bool,
    context: Box<UnwindContext<usize, SmallRows>>,
}

impl Rules {
    /// A cache that allocates as it grows.
    pub fn growing() -> Self {
        Self { may_grow: true, ..Self::fixed(0) }
    }

    /// A cache that never allocates again, and starts over when it is full.
    pub fn fixed(capacity: usize) -> Self {
        let context = Box::new(UnwindContext::new_in());
        Self { known: HashMap::with_capacity(capacity), may_grow: false, context }
    }

    /// Looks up an address of code that is on this thread's stack, or is held in place.
    #[inline]
    pub fn code_at(&mut self, address: usize) -> Code {
        let Some(module) = modules::locate(address) else { return Code::unknown(address) };
        let frame = module.frame(address);
        let rule = match self.known.get(&frame) {
            Some(&rule) => rule,
            None => self.learn(&module, address),
        };
        Code { frame, rule, is_permanent: module.is_permanent }
    }

    #[cold]
    fn learn(&mut self, module: &Module, address: usize) -> Rule {
        let rule = UnwindTables::of(module)
            .and_then(|tables| tables.rule(address, &mut self.context))
            .unwrap_or(Rule::Unknown);
        if !self.may_grow && self.known.len() == self.known.capacity() {
            self.known.clear();
        }
        self.known.insert(module.frame(address), rule);
        rule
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
        frames.set_vendor(cpu::VENDOR);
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
                CfaRule::RegisterAndOffset { register: cpu::SP, offset } => size_from_sp = offset,
                CfaRule::RegisterAndOffset { register: cpu::FP, offset } => {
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
        let of_signal = entry.is_signal_trampoline().then_some(Rule::Signal);
        self.plain_rule(&entry, address, context).or(of_signal)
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
        let return_address = match row.register(cpu::RETURN_ADDRESS) {
            Some(RegisterRule::Undefined) => return Some(Rule::Root),
            rule => saved(rule)?,
        };
        let encoding = entry.cie().encoding();
        let is_fp_saved_at_fp = matches!(row.register(cpu::FP), Some(RegisterRule::Expression(it))
            if it.get(&self.frames).is_ok_and(|it| is_frame_pointer(it, encoding)));
        let saved_fp = if is_fp_saved_at_fp { None } else { saved(row.register(cpu::FP))? };
        let may_be_realigned = return_address == Some(-8) && saved_fp.is_none();
        let (from_fp, size) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: cpu::FP, .. } if is_fp_saved_at_fp => {
                return None;
            }
            CfaRule::RegisterAndOffset { register: register @ (cpu::SP | cpu::FP), offset } => {
                (register == cpu::FP, i32::try_from(offset).ok()?)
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
                (false, cpu::plt_frame_size(&expression.0, address)?)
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
        [Ok(Some(Operation::RegisterOffset { register: cpu::FP, offset: 0, .. })), Ok(None)]
    )
}

/// The parts of `breg REGISTER slot; deref; plus_uconst size`, as [`Rule::Stored`] has them.
fn stored_pointer(
    expression: Expression<Bytes>,
    encoding: gimli::Encoding,
) -> Option<(bool, i16, i16)> {
    let mut operations = expression.operations(encoding);
    let mut next = || operations.next().ok();
    let (register @ (cpu::SP | cpu::FP), offset) = (match next()?? {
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
    Some((register == cpu::FP, offset.try_into().ok()?, size.try_into().ok()?))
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
