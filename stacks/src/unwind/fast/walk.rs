//! Walks a stack by rules. Runs in the signal handler and the allocator hook.
//!
//! Memory and rules come in through [`Walker`], so the walk itself is safe code.

use std::cell::OnceCell;
use std::ops::Range;

use super::cpu;
use super::registers::Registers;
use super::rules::{CallersSp, Code, Rule, Standing};
use crate::fiber::{FIBERS, Parent};
use crate::guest::Position;
use crate::guest::generated::table::{CODE, CodePlace};
use crate::ranges::{Entry, RangeReader};
use crate::{Mark, RawFrame};

/// A range of this thread's stack that is known to be mapped.
#[derive(Clone, Copy, Debug)]
pub struct KnownStack {
    start: usize,
    /// How many addresses from `start` on begin a whole word.
    word_starts: usize,
}

impl KnownStack {
    /// # Safety
    /// All of `range` must be readable for as long as the value is used.
    #[inline(always)]
    pub unsafe fn new(range: Range<usize>) -> Self {
        Self { start: range.start, word_starts: range.end.saturating_sub(range.start + 7) }
    }

    /// Whether the word at `address` lies within the range.
    #[inline(always)]
    pub fn has_word(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.word_starts
    }

    /// The word at `address`, if it lies within the range.
    #[inline(always)]
    pub fn read_word(&self, address: usize) -> Option<usize> {
        // SAFETY: The whole word lies in the range, which `new` vouches for.
        if self.has_word(address) { Some(unsafe { cpu::read_word(address) }) } else { None }
    }
}

/// Supplies a walk and receives its frames.
pub(super) trait Walker {
    /// Whether a caller's frame may lie at a lower address, as on another stack. Such a walker must
    /// stop at some number of frames.
    const CROSSES_STACKS: bool = false;

    /// The word in a stack slot, if it may be read.
    fn read(&mut self, slot: usize) -> Option<usize>;
    /// What is known of a code address.
    fn code_at(&mut self, address: usize, standing: Standing) -> Code;
    /// Takes a frame, and says whether to go on.
    fn frame(&mut self, code: Code, at: Position) -> bool;
    /// The walk goes on at `sp`: on a fiber, which is readable until the walk ends, or else on
    /// what should be the thread's own stack.
    fn change_stack(&mut self, _sp: usize, _fiber: Option<Range<usize>>) {}
    /// Lets the walk go on at `sp`, if it is on the alternate stack and `sp` is not. Says whether.
    fn leave_alternate_stack(&mut self, _sp: usize) -> bool {
        false
    }
    /// A register of the innermost frame, by its DWARF number, if the walker has them all.
    fn register(&self, _number: u16) -> Option<usize> {
        None
    }
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WalkEnd {
    /// The walk reached the thread's first frame.
    Root,
    /// The walker asked for no more frames.
    Stopped,
    /// The walk met an unknown rule, or would have left the stack.
    Lost,
}

/// Walks from `start`, whose `pc` is exact and not a return address. `link` is the link register,
/// if there is one.
#[inline]
pub(super) fn walk(start: Registers, link: Option<usize>, walker: &mut impl Walker) -> WalkEnd {
    let reader = OnceCell::new();
    let mut registered = Registered { reader: &reader, fiber: None, sp: start.sp };
    let (mut start, mut link) = (start, link);
    loop {
        registered.move_to(start.sp, walker);
        let end = try_walk(start, link.take(), walker, &mut registered).unwrap_or(WalkEnd::Lost);
        let link = registered.fiber.and_then(|fiber| Some((fiber.range.end, fiber.value.get()?)));
        let Some((top, parent)) = link.filter(|_| end != WalkEnd::Stopped) else { return end };
        // A fiber's first frame often has no rule, and then nothing is missing.
        let is_whole =
            end == WalkEnd::Root || top.saturating_sub(registered.sp) < FIRST_FRAME_BYTES;
        let frame = RawFrame::mark(if is_whole { Mark::Trampoline } else { Mark::Gap });
        if !walker.frame(Code { frame, ..Code::unknown(0) }, registered.reach(top)) {
            return WalkEnd::Stopped;
        }
        start = parent;
    }
}

/// Like [`walk`], but only the unwind tables lead from a fiber to its resumer.
pub(super) fn walk_by_tables(start: Registers, walker: &mut impl Walker) -> WalkEnd {
    let reader = OnceCell::new();
    let mut registered = Registered { reader: &reader, fiber: None, sp: start.sp };
    try_walk(start, None, walker, &mut registered).unwrap_or(WalkEnd::Lost)
}

/// The most bytes that a fiber's switch keeps at the top of its stack.
const FIRST_FRAME_BYTES: usize = 512;

/// What runtimes have registered, as one walk meets it.
struct Registered<'a> {
    reader: &'a OnceCell<RangeReader>,
    /// The fiber that the walk is on.
    fiber: Option<&'a Entry<Parent>>,
    /// The stack pointer of the latest frame.
    sp: usize,
}

impl<'a> Registered<'a> {
    #[inline(always)]
    fn move_to(&mut self, sp: usize, walker: &mut impl Walker) {
        if FIBERS.is_empty() && self.fiber.is_none() {
            return;
        }
        let fiber = FIBERS.find(sp, self.reader.get_or_init(RangeReader::new));
        if fiber.is_some() || self.fiber.is_some() {
            self.fiber = fiber;
            walker.change_stack(sp, fiber.map(|fiber| fiber.range.clone()));
        }
    }

    #[inline(always)]
    fn reach(&mut self, sp: usize) -> Position {
        self.sp = sp;
        Position { fiber: self.fiber.map_or(0, |fiber| fiber.range.start), sp }
    }

    #[inline(always)]
    fn place(&self, code: Code, address: usize) -> Option<CodePlace<'a>> {
        if !matches!(code.rule, Rule::Unknown) || !code.frame.is_absolute() || CODE.is_empty() {
            return None;
        }
        CodePlace::at(address, self.reader.get_or_init(RangeReader::new))
    }
}

/// Does the work of [`walk`]. A step within one stack moves outward. A step to another stack may
/// not, so a walker must stop at some number of frames.
#[inline]
fn try_walk<W: Walker>(
    start: Registers,
    mut link: Option<usize>,
    walker: &mut W,
    registered: &mut Registered,
) -> Option<WalkEnd> {
    let Registers { pc: mut address, mut sp, fp } = start;
    // A saved frame pointer is read only when a rule needs it, since most hold other data.
    let (mut fp, mut fp_slot, mut standing) = (Some(fp), 0, Standing::Interrupted);
    loop {
        let (mut code, at) = (walker.code_at(address, standing), registered.reach(sp));
        let goes_on = match registered.place(code, address) {
            None => walker.frame(code, at),
            Some(place) => {
                code.rule = Rule::of_generated(match standing {
                    Standing::Interrupted => place.unwinding_if_interrupted(),
                    Standing::InCall => place.unwinding(),
                });
                place.frames().iter().all(|&frame| walker.frame(Code { frame, ..code }, at))
            }
        };
        if !goes_on {
            return Some(WalkEnd::Stopped);
        }
        let mut base =
            |from_fp| if from_fp { fp.or_else(|| walker.read(fp_slot)) } else { Some(sp) };
        let (caller_sp, return_address, saved_fp) = match code.rule {
            Rule::Root => return Some(WalkEnd::Root),
            Rule::Unknown | Rule::WithoutTables => return None,
            Rule::Call { from_fp, size, return_address, saved_fp } => {
                (base(from_fp)?.checked_add_signed(size as isize)?, return_address, saved_fp)
            }
            Rule::Stored { from_fp, slot, size, return_address, saved_fp } => {
                let slot = base(from_fp)?.checked_add_signed(slot.into())?;
                let stored = walker.read(slot)?;
                registered.move_to(stored, walker);
                sp = 0;
                (stored.checked_add_signed(size.into())?, Some(return_address), saved_fp)
            }
            Rule::Realigned(place) => {
                let own_fp = base(true)?;
                let caller_sp = match place {
                    CallersSp::Stored(slot) => {
                        walker.read(own_fp.checked_add_signed(slot.into())?)?
                    }
                    CallersSp::Register(number) if sp == start.sp => walker.register(number)?,
                    CallersSp::Register(_) => return None,
                };
                // Outside the frame, the register still or again holds the caller's value.
                let saved_fp = match (sp..caller_sp).contains(&own_fp) {
                    true => Some(-i32::try_from(caller_sp - own_fp).ok()?),
                    false => None,
                };
                (caller_sp, Some(-8), saved_fp)
            }
            Rule::Signal { pc: saved_pc, sp: saved_sp, fp: saved_fp } => {
                let at = |offset: i32| sp.wrapping_add_signed(offset as isize);
                address = walker.read(at(saved_pc))?;
                if let Some(offset) = saved_fp {
                    fp = Some(walker.read(at(offset))?);
                }
                let interrupted = walker.read(at(saved_sp))?;
                let may_lie_lower = walker.leave_alternate_stack(interrupted) || W::CROSSES_STACKS;
                if interrupted <= sp && !may_lie_lower {
                    return None;
                }
                (sp, standing) = (interrupted, Standing::Interrupted);
                continue;
            }
        };
        let at = |offset: i32| caller_sp.wrapping_add_signed(offset as isize);
        let caller = match (return_address, link.take()) {
            (Some(offset), _) if caller_sp > sp || W::CROSSES_STACKS => walker.read(at(offset))?,
            (None, Some(link)) => link,
            _ => return None,
        };
        if caller == 0 {
            return Some(WalkEnd::Root);
        }
        if let Some(offset) = saved_fp {
            (fp, fp_slot) = (None, at(offset));
        }
        (address, sp) = (cpu::code_address(caller).wrapping_sub(1), caller_sp);
        standing = Standing::InCall;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTTOM: usize = 0x1000;

    /// Code at 0x100 has a 16-byte frame and saves fp, code at 0x200 goes by fp, 0x300 is the root.
    struct Array<'a> {
        words: &'a [usize],
        frames: Vec<u64>,
    }

    impl Walker for Array<'_> {
        fn read(&mut self, slot: usize) -> Option<usize> {
            self.words.get(slot.checked_sub(BOTTOM)? / 8).copied()
        }

        fn code_at(&mut self, address: usize, _: Standing) -> Code {
            let call = |from_fp| Rule::Call {
                from_fp,
                size: 16,
                return_address: Some(-8),
                saved_fp: Some(-16),
            };
            let rule = match address {
                0x100 => call(false),
                0x200 => call(true),
                0x300 => Rule::Root,
                _ => Rule::Unknown,
            };
            Code { frame: RawFrame::absolute(address), rule, is_permanent: true }
        }

        fn frame(&mut self, code: Code, _: Position) -> bool {
            self.frames.push(code.frame.word());
            true
        }
    }

    fn walk_array(words: &[usize]) -> (WalkEnd, Array<'_>) {
        let mut array = Array { words, frames: Vec::new() };
        (walk(Registers { pc: 0x100, sp: BOTTOM, fp: 0 }, None, &mut array), array)
    }

    #[test]
    fn a_frame_of_variable_size_is_left_by_its_saved_frame_pointer() {
        let (end, array) = walk_array(&[BOTTOM + 32, 0x201, 0xdead, 0xdead, 0, 0x301]);
        assert_eq!((end, array.frames), (WalkEnd::Root, vec![0x100, 0x200, 0x300]));
    }

    #[test]
    fn a_walk_that_would_leave_the_stack_is_lost() {
        assert_eq!(walk_array(&[BOTTOM + 4096, 0x201]).0, WalkEnd::Lost);
    }

    #[test]
    fn a_frame_pointer_that_points_inward_cannot_make_a_loop() {
        assert_eq!(walk_array(&[BOTTOM, 0x201]).0, WalkEnd::Lost);
    }

    #[test]
    fn code_without_a_rule_is_the_last_frame() {
        let (end, array) = walk_array(&[0, 0x901]);
        assert_eq!((end, array.frames), (WalkEnd::Lost, vec![0x100, 0x900]));
    }
}
