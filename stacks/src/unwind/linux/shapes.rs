//! Recognises the innermost frames of a stack without walking them. Runs in the allocator hook.
//!
//! A walk is a chain of dependent loads. A *shape* lists the slots that a walk depended on and
//! what they held. If they hold the same now, a walk would find the same frames, and these loads
//! overlap. Slots are relative to the point of capture, so a shape fits at any depth of recursion
//! and on any thread.
//!
//! Programs repeat themselves. So the shape to try is the one that came next the last time that
//! the same shape was followed by the same move of the stack pointer.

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

/// All addresses in it are relative to the point of capture.
#[repr(C, align(64))]
struct Shape {
    memo: Cell<Memo>,
    /// The farthest slot.
    reach: usize,
    /// Ends with a check that always differs, and `end` is the address of that one.
    return_addresses: Box<[Check]>,
    end: usize,
    frame_pointers: Box<[Check]>,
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
        let return_addresses: Box<[Check]> = steps.iter().map(check).chain([end]).collect();
        let by_frame_pointer = (0..steps.len() - 1).filter(|&at| steps[at].rule.is_from_fp());
        let frame_pointer = |at: usize| Check {
            slot: relative(start.fp_slot(steps, at)),
            word: relative(steps[at + 1].sp - steps[at].rule.size()),
        };
        let frame_pointers: Box<[Check]> = by_frame_pointer.map(frame_pointer).collect();
        let slots = return_addresses.iter().chain(&frame_pointers).map(|check| check.slot);
        let guest =
            |pushed: &PushedFrame| PushedFrame { anchor: relative(pushed.anchor), ..*pushed };
        Self {
            fingerprint: walked.fingerprint(Fingerprinter::of_process()),
            reach: slots.max().unwrap_or(0),
            memo: Cell::default(),
            end: std::ptr::from_ref(&return_addresses[steps.len()]).addr(),
            return_addresses,
            frame_pointers,
            guests: pushed.iter().map(guest).collect(),
            frames: walked.frames().into(),
            hash: 0,
        }
    }

    #[inline(always)]
    fn fits_native(&self, start: &Start) -> bool {
        let base = start.base;
        if !start.stack.has_word(base + self.reach) {
            return false;
        }
        let first = &raw const *self.return_addresses as *const Check;
        // SAFETY: The stack is known from `base` to the farthest slot, and the last check differs.
        if unsafe { cpu::first_difference(first, base) } as usize != self.end {
            return false;
        }
        let mut at = 0;
        while at < self.frame_pointers.len() {
            let Check { slot, word } = self.frame_pointers[at];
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

const GUESS_BITS: u32 = 13;
/// All shapes are forgotten when they have this many frames, which take about 64 MB.
const MOST_STORED_FRAMES: usize = 3 << 19;
const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// One thread's shapes for one depth of capture.
pub(super) struct Shapes {
    /// By a hash of the previous shape and the move since then: the shape that came next, or null.
    guesses: Box<[*const Shape; 1 << GUESS_BITS]>,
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
        // SAFETY: Zeros are null pointers. An array on the stack would take 64 KB of it.
        let guesses = unsafe { Box::new_zeroed().assume_init() };
        let all = HashTable::new();
        Self { guesses, previous: ptr::null(), previous_base: 0, all, stored_frames: 0 }
    }

    #[inline(always)]
    fn guess_index(&self, base: usize) -> usize {
        let moved = base.wrapping_sub(self.previous_base) << 16;
        (((self.previous as usize ^ moved) as u64).wrapping_mul(MIX) >> (64 - GUESS_BITS)) as usize
    }

    /// The shape that is most likely next.
    #[inline(always)]
    fn likely(&self, base: usize) -> Option<&Shape> {
        let guess = self.guesses[self.guess_index(base)];
        // SAFETY: A guess that is not null points to a live shape.
        if guess as usize == 0 { None } else { Some(unsafe { &*guess }) }
    }

    /// The fingerprint of the stack, if it has the likely shape.
    #[inline(always)]
    pub(super) fn guess(&mut self, start: &Start, pushed: &[PushedFrame]) -> Option<Fingerprint> {
        let shape = self.likely(start.base).filter(|shape| shape.fits(start, pushed))?;
        let fingerprint = shape.fingerprint;
        (self.previous, self.previous_base) = (shape, start.base);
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
            (self.previous, self.previous_base) = (shape, start.base);
            return Some(memo.value);
        }
        None
    }

    /// Gives a memo to the last shape that fitted, unless it has guest frames.
    #[inline(always)]
    pub(super) fn remember(&mut self, memo: Memo) {
        // SAFETY: The pointer is null or to a live shape.
        if let Some(shape) = unsafe { self.previous.as_ref() }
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
        self.guesses[self.guess_index(start.base)] = shape.as_ptr();
        (self.previous, self.previous_base) = (shape.as_ptr(), start.base);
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
        // SAFETY: The pointer is null or to a live shape.
        unsafe { self.previous.as_ref() }.map_or(&[], |shape| &shape.frames)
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
    // Such a frame may be of a library that another one will replace at the same address.
    if step.rule.is_unusual() { Err(Halt::Unusual) } else { Ok((count, hash)) }
}
