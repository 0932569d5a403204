//! Recognises the innermost frames of a stack by their [`Shape`]. Runs in the allocator hook.
//!
//! Programs repeat themselves. So the shape to try is the one that came next the last time that
//! the same shape was followed by the same move of the stack pointer. Most of a capture's time
//! would go to cache misses, so the likely next shape is fetched while the program runs on.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashTable;
use stackspy_process::inline::prefetch;
use stackspy_process::os::KeepErrno;

use super::quick_walk::{QuickWalkError, WalkStart, WalkStep, list_steps};
use super::rule_finder::RuleFinder;
use super::shape::{GuestShape, Shape};
use crate::guest::PushedFrame;
use crate::unwind::Memo;
use crate::unwind::walked::{MOST_FRAMES, Walked};
use crate::{Fingerprint, Fingerprinter, RawFrame};

/// Where a walk stops: at so many counted frames, or at the first frame at or beyond `sp`.
#[derive(Clone, Copy)]
pub(super) struct StopCondition {
    pub(super) counted: usize,
    pub(super) sp: usize,
}

/// An index into [`Shapes::all`]. Any shape may be tried, so 0 serves until there is a better one.
type ShapeId = u16;

const SUCCESSOR_BITS: u32 = 4;
/// All shapes are forgotten at this many, or at this many frames. Either takes about 32 MB.
const MOST_SHAPES: usize = 1 << ShapeId::BITS;
const MOST_STORED_FRAMES: usize = 1 << 20;
/// Once all threads together have this many shapes, which take about 16 MB, a thread learns only one in
/// so many of the stacks that it lacks. So busy threads still get their shapes, and the others few.
const FREE_SHAPES: usize = 1 << 15;
const MISSES_FOR_SHAPE: usize = 256;
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// The shapes of all threads.
static SHAPES_IN_PROCESS: AtomicUsize = AtomicUsize::new(0);

/// A shape that has been learnt. Recognising a stack needs only its first two cache lines.
#[repr(C, align(64))]
struct KnownShape {
    memo: Memo,
    shape: Shape,
    /// For the shape that came next the last time: where it, its checks and its memo's row are. They
    /// are only prefetched.
    latest_successor: [usize; 3],
    /// By a hash of the stack pointer's move: the shape that came next, and the one before that.
    successors: [ShapeId; 1 << SUCCESSOR_BITS],
    runners_up: [ShapeId; 1 << SUCCESSOR_BITS],
    hash: u64,
    fingerprint: Fingerprint,
    guests: GuestShape,
    frames: Box<[RawFrame]>,
}

impl KnownShape {
    #[inline(always)]
    fn fits(&self, start: &WalkStart, pushed: &[PushedFrame]) -> bool {
        self.guests.fits(start, pushed) && self.shape.fits(start)
    }
}

/// One thread's shapes for one depth of capture.
#[derive(Default)]
pub(super) struct Shapes {
    all: Vec<KnownShape>,
    /// The last shape that fitted, and its point of capture.
    previous: usize,
    previous_base: usize,
    by_hash: HashTable<ShapeId>,
    stored_frames: usize,
    /// How often a stack had no shape.
    misses: usize,
}

impl Drop for Shapes {
    fn drop(&mut self) {
        SHAPES_IN_PROCESS.fetch_sub(self.all.len(), Relaxed);
    }
}

/// What a search has come to.
pub(super) enum Searched {
    Shape(Fingerprint),
    /// The stack gets no shape. Its walk took so many steps.
    OnlyWalked(usize),
}

/// A stack that has been recognised. Unless it is accepted, the capturer is as it was before.
pub struct Recognised<'a> {
    shapes: &'a mut Shapes,
    shape: usize,
    base: usize,
}

impl Recognised<'_> {
    /// What was remembered for the stack.
    #[inline(always)]
    pub fn memo(&self) -> &Memo {
        &self.shapes.all.as_slice()[self.shape].memo
    }

    /// Makes the stack the last one, in the place of a capture.
    #[inline(always)]
    pub fn accept(self) {
        let Self { shapes, shape, base } = self;
        advance(shapes.all.as_mut_slice(), shapes.previous, shape);
        (shapes.previous, shapes.previous_base) = (shape, base);
    }
}

impl Shapes {
    #[inline(always)]
    fn successor_index(&self, base: usize) -> usize {
        let hash = (base.wrapping_sub(self.previous_base) as u64).wrapping_mul(MIX);
        (hash >> (u64::BITS - SUCCESSOR_BITS)) as usize
    }

    /// Recognises a stack without guest frames, if it has the likely shape or the runner-up, and that
    /// has a memo with the stamp.
    #[inline(always)]
    pub(super) fn recognise(&mut self, start: &WalkStart, stamp: u64) -> Option<Recognised<'_>> {
        let (at, all) = (self.successor_index(start.base), self.all.as_mut_slice());
        if self.previous >= all.len() {
            return None;
        }
        let mut shape = all[self.previous].successors[at] as usize;
        if !all[shape].shape.fits(start) {
            shape = all[self.previous].runners_up[at] as usize;
            if !all[shape].shape.fits(start) {
                return None;
            }
        }
        if all[shape].memo.stamp != stamp {
            return None;
        }
        Some(Recognised { shapes: self, shape, base: start.base })
    }

    /// Gives a memo to the last shape that fitted, unless that has guest frames, which
    /// [`recognise`](Self::recognise) does not compare.
    #[inline(always)]
    pub(super) fn remember(&mut self, memo: Memo) {
        let last = &mut self.all.as_mut_slice()[self.previous];
        if last.guests.is_empty() {
            last.memo = memo;
        }
    }

    /// The fingerprint of the stack, if it has the likely shape or the runner-up.
    #[inline(always)]
    pub(super) fn guess(
        &mut self,
        start: &WalkStart,
        pushed: &[PushedFrame],
    ) -> Option<Fingerprint> {
        let (at, all) = (self.successor_index(start.base), self.all.as_slice());
        let previous = all.get(self.previous)?;
        let mut found = previous.successors[at];
        if !all[found as usize].fits(start, pushed) {
            found = previous.runners_up[at];
            if !all[found as usize].fits(start, pushed) {
                return None;
            }
        }
        Some(self.accept(found, start.base))
    }

    /// Finds the shape by a walk, or learns it. `stop` must follow from `pushed` and the depth.
    #[inline(always)]
    pub(super) fn search(
        &mut self,
        start: WalkStart,
        pushed: &[PushedFrame],
        stop: StopCondition,
        (rules, steps): (&mut RuleFinder, &mut [WalkStep]),
    ) -> Result<Searched, QuickWalkError> {
        let (count, mut hash) = walk(start, stop, rules, steps)?;
        for guest in pushed {
            hash = mix(hash, guest.frame.word() as usize);
            hash = mix(hash, guest.anchor.wrapping_sub(start.base));
        }
        hash ^= hash >> 32;
        let known = self.by_hash.find(hash, |&id| self.all[id as usize].fits(&start, pushed));
        let found = match known.copied() {
            Some(known) => known,
            None if self.may_learn() => self.learn(start, &steps[..count], pushed, hash),
            None => return Ok(Searched::OnlyWalked(count)),
        };
        Ok(Searched::Shape(self.accept(found, start.base)))
    }

    fn may_learn(&mut self) -> bool {
        self.misses = self.misses.wrapping_add(1);
        self.misses.is_multiple_of(MISSES_FOR_SHAPE)
            || SHAPES_IN_PROCESS.load(Relaxed) < FREE_SHAPES
    }

    /// Notes that the stack at `base` has this shape.
    #[inline(always)]
    fn accept(&mut self, found: ShapeId, base: usize) -> Fingerprint {
        let (at, all) = (self.successor_index(base), self.all.as_mut_slice());
        let previous = &mut all[self.previous];
        if previous.successors[at] != found {
            (previous.successors[at], previous.runners_up[at]) = (found, previous.successors[at]);
        }
        advance(all, self.previous, found as usize);
        (self.previous, self.previous_base) = (found as usize, base);
        all[found as usize].fingerprint
    }

    #[cold]
    #[inline(never)]
    fn learn(
        &mut self,
        start: WalkStart,
        steps: &[WalkStep],
        pushed: &[PushedFrame],
        hash: u64,
    ) -> ShapeId {
        let _errno = KeepErrno::now();
        if self.all.len() == MOST_SHAPES || self.stored_frames > MOST_STORED_FRAMES {
            *self = Self::default();
        }
        let mut walked = Walked::default();
        list_steps(steps, pushed, &mut walked);
        SHAPES_IN_PROCESS.fetch_add(1, Relaxed);
        self.stored_frames += steps.len() + pushed.len();
        let id = self.all.len() as ShapeId;
        self.all.push(KnownShape {
            memo: Memo::default(),
            shape: Shape::new(start, steps),
            latest_successor: [0; 3],
            successors: Default::default(),
            runners_up: Default::default(),
            fingerprint: walked.fingerprint(Fingerprinter::of_process()),
            guests: GuestShape::new(start, pushed),
            frames: walked.frames().into(),
            hash,
        });
        self.by_hash.insert_unique(hash, id, |&known| self.all[known as usize].hash);
        id
    }

    /// The frames of the last shape that fitted, innermost first.
    pub(super) fn frames(&self) -> &[RawFrame] {
        &self.all[self.previous].frames
    }
}

/// Notes that one shape has followed another, and fetches what is likely to follow now.
#[inline(always)]
fn advance(all: &mut [KnownShape], previous: usize, current: usize) {
    let known = &all[current];
    let [next, next_checks, next_memo] = known.latest_successor;
    all[previous].latest_successor =
        [known as *const KnownShape as usize, known.shape.address(), known.memo.row];
    prefetch::<2>(next);
    prefetch::<3>(next_checks);
    prefetch::<1>(next_memo);
}

#[inline(always)]
fn mix(hash: u64, word: usize) -> u64 {
    (hash ^ hash >> 29 ^ word as u64).wrapping_mul(MIX)
}

/// Fills `steps`, starting with our own frame. Returns their number, and a hash of them.
#[inline(always)]
fn walk(
    start: WalkStart,
    stop: StopCondition,
    rules: &mut RuleFinder,
    steps: &mut [WalkStep],
) -> Result<(usize, u64), QuickWalkError> {
    let (table, rules) = rules.for_walk();
    let (mut at, mut slot, mut word) =
        (start.position(table, rules), start.pc_slot(), start.registers.pc);
    let (mut count, mut counted, mut hash) = (0, 0, word as u64);
    loop {
        if count == steps.len() {
            return Err(QuickWalkError::Full);
        }
        let step = &mut steps[count];
        (step.slot, step.word, step.sp, step.rule) = (slot, word, at.sp, at.rule);
        count += 1;
        // The frame after the last that is kept becomes the mark of the cut.
        if counted >= stop.counted || (count > 1 && at.sp >= stop.sp) || count > MOST_FRAMES + 1 {
            break;
        }
        if !at.rule.is_call() {
            break;
        }
        let Some(next_slot) = at.leave(&start.stack) else { return Err(QuickWalkError::Unusual) };
        let Some(next_word) = start.stack.read_word(next_slot) else {
            return Err(QuickWalkError::Unusual);
        };
        (slot, word, at.rule) = (next_slot, next_word, rules.quick(table, next_word).0);
        counted += at.rule.is_counted() as usize;
        hash = mix(hash, word ^ (at.sp - start.base) << 40);
    }
    // An unusual frame may be of a library that another one will replace at the same address.
    let is_beyond_reach = at.sp - start.registers.sp > u32::MAX as usize;
    if at.rule.is_unusual() || is_beyond_reach {
        Err(QuickWalkError::Unusual)
    } else {
        Ok((count, hash))
    }
}
