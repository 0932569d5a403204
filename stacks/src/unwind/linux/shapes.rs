//! Recognises the innermost frames of a stack without walking them. Runs in the allocator hook.
//!
//! A walk is a chain of dependent loads. A *shape* lists the slots that a walk depended on and
//! what they held. If they hold the same now, a walk would find the same frames, and these loads
//! overlap. Slots are relative to the point of capture, so a shape fits at any depth of recursion
//! and on any thread.
//!
//! Programs repeat themselves. So the shape to try is the one that came next the last time that
//! the same shape was followed by the same move of the stack pointer. Most of a capture's time
//! would go to cache misses, so the likely next shape is fetched while the program runs on.

use std::ptr::{self, NonNull};

use hashbrown::HashTable;
use stackspy_process::inline::Cell;
use stackspy_process::os::KeepErrno;

use super::cpu;
use super::quick_walk::{Halt, RuleFinder, Start, Step, push_frame};
use super::walk::Check;
use crate::guest::PushedFrame;
use crate::unwind::Memo;
use crate::unwind::walked::{MOST_FRAMES, Walked};
use crate::{Fingerprint, Fingerprinter, RawFrame};

/// Where a walk has enough: at so many counted frames, or at the first frame at or beyond `sp`.
#[derive(Clone, Copy)]
pub(super) struct Enough {
    pub(super) counted: usize,
    pub(super) sp: usize,
}

const SUCCESSORS: usize = 8;

/// All addresses in it are relative to the point of capture. Its first cache line is the hot one.
#[repr(C, align(64))]
struct Shape {
    memo: Cell<Memo>,
    /// The return addresses, a check that always differs, and then the frame pointers.
    checks: Box<[Check]>,
    /// The index of that check.
    end: u32,
    /// The farthest slot.
    reach: u32,
    /// The shape that came next the last time, its checks and its memo, which may be an address.
    /// They are only prefetched.
    latest_successor: Cell<[usize; 3]>,
    /// By a hash of the stack pointer's move: the shape that came next, or null.
    successors: [Cell<*const Shape>; SUCCESSORS],
    fingerprint: Fingerprint,
    guests: Box<[PushedFrame]>,
    frames: Box<[RawFrame]>,
    hash: u64,
}

impl Shape {
    fn new(start: Start, steps: &[Step], pushed: &[PushedFrame], walked: &Walked) -> Self {
        let relative = |address: usize| address.wrapping_sub(start.base);
        let check = |step: &Step| Check { slot: relative(step.slot), word: step.word };
        // The first slot is the program counter's, which is never 0.
        let end = Check { word: 0, ..check(&steps[0]) };
        let by_frame_pointer = (0..steps.len() - 1).filter(|&at| steps[at].rule.is_from_fp());
        let frame_pointer = |at: usize| Check {
            slot: relative(start.fp_slot(steps, at)),
            word: relative(steps[at + 1].sp - steps[at].rule.size()),
        };
        let checks = steps.iter().map(check).chain([end]).chain(by_frame_pointer.map(frame_pointer));
        let checks: Box<[Check]> = checks.collect();
        let guest =
            |pushed: &PushedFrame| PushedFrame { anchor: relative(pushed.anchor), ..*pushed };
        Self {
            fingerprint: walked.fingerprint(Fingerprinter::of_process()),
            memo: Cell::default(),
            reach: checks.iter().map(|check| check.slot).max().unwrap_or(0) as u32,
            checks,
            end: steps.len() as u32,
            latest_successor: Cell::default(),
            successors: [const { Cell::new(ptr::null()) }; SUCCESSORS],
            guests: pushed.iter().map(guest).collect(),
            frames: walked.frames().into(),
            hash: 0,
        }
    }

    #[inline(always)]
    fn fits_native(&self, start: &Start) -> bool {
        let base = start.base;
        if !start.stack.has_word(base + self.reach as usize) {
            return false;
        }
        let first = &raw const *self.checks as *const Check;
        // SAFETY: The stack is known from `base` to the farthest slot, and one check differs.
        if unsafe { cpu::first_difference(first, base) } as usize != first as usize + self.end as usize * size_of::<Check>() {
            return false;
        }
        let mut at = self.end as usize + 1;
        while at < self.checks.len() {
            let Check { slot, word } = self.checks[at];
            if !matches!(start.stack.read_word(base + slot), Some(fp) if fp == base + word) {
                return false;
            }
            at += 1;
        }
        true
    }

    #[inline(always)]
    fn fits(&self, start: &Start, pushed: &[PushedFrame]) -> bool {
        let is_same = |(known, now): (&PushedFrame, &PushedFrame)| {
            known.frame == now.frame && known.anchor == now.anchor.wrapping_sub(start.base)
        };
        self.guests.len() == pushed.len()
            && (pushed.is_empty() || self.guests.iter().zip(pushed).all(is_same))
            && self.fits_native(start)
    }
}

/// All shapes are forgotten when they have this many frames, which take about 64 MB.
const MOST_STORED_FRAMES: usize = 3 << 19;
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// One thread's shapes for one depth of capture.
pub(super) struct Shapes {
    /// The last shape that fitted, or null, and its point of capture.
    previous: *const Shape,
    previous_base: usize,
    /// Owns the shapes.
    all: HashTable<NonNull<Shape>>,
    stored_frames: usize,
}

// SAFETY: The pointers all lead to shapes that this value owns.
unsafe impl Send for Shapes {}

impl Shapes {
    pub(super) fn new() -> Self {
        Self { previous: ptr::null(), previous_base: 0, all: HashTable::new(), stored_frames: 0 }
    }

    #[inline(always)]
    fn shape(&self, shape: *const Shape) -> Option<&Shape> {
        // SAFETY: All pointers to shapes are null or to live ones.
        if shape as usize == 0 { None } else { Some(unsafe { &*shape }) }
    }

    #[inline(always)]
    fn successor_index(&self, base: usize) -> usize {
        let hash = (base.wrapping_sub(self.previous_base) as u64).wrapping_mul(MIX);
        (hash >> (u64::BITS - const { SUCCESSORS.ilog2() })) as usize
    }

    /// The shape that is most likely next.
    #[inline(always)]
    fn likely(&self, base: usize) -> Option<&Shape> {
        match self.shape(self.previous) {
            Some(previous) => self.shape(previous.successors[self.successor_index(base)].get()),
            None => None,
        }
    }

    /// Notes that the stack at `base` has this shape.
    #[inline(always)]
    fn advance(&mut self, shape: *const Shape, base: usize) {
        let Some(current) = self.shape(shape) else { return };
        if let Some(previous) = self.shape(self.previous) {
            let checks = &raw const *current.checks as *const Check;
            previous.latest_successor.set([shape as usize, checks as usize, current.memo.get().value]);
        }
        let [next, next_checks, next_memo] = current.latest_successor.get();
        cpu::prefetch::<2>(next);
        cpu::prefetch::<3>(next_checks);
        cpu::prefetch::<1>(next_memo);
        (self.previous, self.previous_base) = (shape, base);
    }

    /// The fingerprint of the stack, if it has the likely shape.
    #[inline(always)]
    pub(super) fn guess(&mut self, start: &Start, pushed: &[PushedFrame]) -> Option<Fingerprint> {
        let shape = self.likely(start.base).filter(|shape| shape.fits(start, pushed))?;
        let fingerprint = shape.fingerprint;
        self.advance(shape, start.base);
        Some(fingerprint)
    }

    /// The memo of a stack without guest frames, if it has the likely shape and that has the stamp.
    #[inline(always)]
    pub(super) fn recognise(&mut self, start: &Start, stamp: u64) -> Option<usize> {
        if let Some(shape) = self.likely(start.base)
            && let memo = shape.memo.get()
            && memo.stamp == stamp
            && shape.fits_native(start)
        {
            self.advance(shape, start.base);
            return Some(memo.value);
        }
        None
    }

    /// Gives a memo to the last shape that fitted, unless it has guest frames.
    #[inline(always)]
    pub(super) fn remember(&mut self, memo: Memo) {
        if let Some(shape) = self.shape(self.previous)
            && shape.guests.is_empty()
        {
            shape.memo.set(memo);
        }
    }

    /// Finds the shape by a walk, or learns it. `enough` must follow from `pushed` and the depth.
    #[inline(always)]
    pub(super) fn search(
        &mut self,
        start: Start,
        pushed: &[PushedFrame],
        enough: Enough,
        (rules, steps): (&mut RuleFinder, &mut [Step]),
    ) -> Result<Fingerprint, Halt> {
        let (count, mut hash) = walk(start, enough, rules, steps)?;
        for guest in pushed {
            hash =
                mix(mix(hash, guest.frame.word() as usize), guest.anchor.wrapping_sub(start.base));
        }
        hash ^= hash >> 32;
        // SAFETY: The table's shapes are live.
        let fits = |shape: &NonNull<Shape>| unsafe { shape.as_ref() }.fits(&start, pushed);
        let shape = match self.all.find(hash, fits) {
            Some(&known) => known,
            None => self.learn(start, &steps[..count], pushed, hash),
        };
        if let Some(previous) = self.shape(self.previous) {
            previous.successors[self.successor_index(start.base)].set(shape.as_ptr());
        }
        self.advance(shape.as_ptr(), start.base);
        // SAFETY: It is one of the table's.
        Ok(unsafe { shape.as_ref() }.fingerprint)
    }

    #[cold]
    #[inline(never)]
    fn learn(
        &mut self,
        start: Start,
        steps: &[Step],
        pushed: &[PushedFrame],
        hash: u64,
    ) -> NonNull<Shape> {
        let _errno = KeepErrno::now();
        if self.stored_frames > MOST_STORED_FRAMES {
            *self = Self::new();
        }
        let mut walked = Walked::default();
        for step in &steps[1..] {
            push_frame(&mut walked, step.word, step.sp);
        }
        walked.merge(pushed);
        self.stored_frames += steps.len() + pushed.len();
        let shape = Shape { hash, ..Shape::new(start, steps, pushed, &walked) };
        let shape = NonNull::from(Box::leak(Box::new(shape)));
        // SAFETY: The table's shapes are live.
        self.all.insert_unique(hash, shape, |known| unsafe { known.as_ref() }.hash);
        shape
    }

    /// The frames of the last shape that fitted, innermost first.
    pub(super) fn frames(&self) -> &[RawFrame] {
        self.shape(self.previous).map_or(&[], |shape| &shape.frames)
    }
}

impl Drop for Shapes {
    fn drop(&mut self) {
        for shape in &self.all {
            // SAFETY: Each was leaked from a box once, and nothing uses it after this.
            drop(unsafe { Box::from_raw(shape.as_ptr()) });
        }
    }
}

#[inline(always)]
fn mix(hash: u64, word: usize) -> u64 {
    (hash ^ hash >> 29 ^ word as u64).wrapping_mul(MIX)
}

/// Fills `steps`, starting with our own frame. Returns their number, and a hash of them.
#[inline(always)]
fn walk(
    start: Start,
    enough: Enough,
    rules: &mut RuleFinder,
    steps: &mut [Step],
) -> Result<(usize, u64), Halt> {
    let mut step = start.first_step(rules);
    let (mut count, mut counted, mut hash) = (0, 0, step.word as u64);
    loop {
        if count == steps.len() {
            return Err(Halt::Full);
        }
        steps[count] = step;
        count += 1;
        // The frame after the last that is kept becomes the mark of the cut.
        if counted >= enough.counted
            || (count > 1 && step.sp >= enough.sp)
            || count > MOST_FRAMES + 1
        {
            break;
        }
        if !step.rule.is_call() {
            break;
        }
        let Some(sp) = start.caller_sp(steps, count, &step) else { return Err(Halt::Unusual) };
        let slot = sp - step.rule.return_address_below();
        let Some(word) = start.stack.read_word(slot) else { return Err(Halt::Unusual) };
        step = Step { slot, word, sp, rule: rules.quick(word, start.base) };
        counted += step.rule.is_counted() as usize;
        hash = mix(hash, word ^ (sp - start.base) << 40);
    }
    // An unusual frame may be of a library that another one will replace at the same address.
    let is_beyond_reach = step.sp - start.registers.sp > u32::MAX as usize;
    if step.rule.is_unusual() || is_beyond_reach { Err(Halt::Unusual) } else { Ok((count, hash)) }
}
