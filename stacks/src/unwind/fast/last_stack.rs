//! Captures a whole stack at the price of the frames that are new since the last one.
//! Runs in the allocator hook.
//!
//! The last stack is kept outermost first, with a fingerprint for each prefix. A capture
//!
//! 1. compares its slots until one differs. These loads overlap, unlike those of a walk;
//! 2. walks from the innermost frame until it lands on a frame whose slot was unchanged;
//! 3. puts the new frames after that one, and extends its fingerprint.
//!
//! Hazards: an unchanged slot may be stale, so only landing on it proves the frames outside. A
//! frame of variable size can move while its callee stays, so frame pointers that a rule uses are
//! compared too. The slots are addresses, and mean nothing on another stack.

use super::listed_frames::ListedFrames;
use super::quick_walk::{QuickWalkError, WalkStart, WalkStep};
use super::registers::SlotCheck;
use super::rule_finder::{RuleFinder, ThreadRules};
use super::{cpu, modules};
use crate::guest::{Position, PushedFrame};
use crate::unwind::walked::Walked;
use crate::{Fingerprint, Fingerprinter, Mark, RawFrame, Sequence};

/// What is known of the stack from the root up to one check.
#[derive(Clone, Copy, Default)]
struct StackLevel {
    fingerprint: Fingerprint,
    /// The frame's stack pointer. For the check of a saved frame pointer, it is one less than the
    /// level before has, which keeps the order and is no place to land.
    sp: usize,
    /// The frame pointer that the walk from here depends on; 0 if it depends on none.
    fp: usize,
}

#[derive(Clone, Copy)]
struct GuestLevel {
    pushed: PushedFrame,
    /// The index of the outermost native level that lies inside the guest frame.
    position: usize,
    fingerprint: Fingerprint,
}

pub(super) struct LastStack {
    /// The slots of the last stack, outermost first. Index 0 stands for the outside of the root. A
    /// check that always differs follows the last.
    checks: Box<[SlotCheck]>,
    levels: Box<[StackLevel]>,
    last: usize,
    /// The innermost level that has stayed since `guests` was brought up to date.
    unchanged: usize,
    guests: Vec<GuestLevel>,
    listed: ListedFrames,
    fingerprinter: Fingerprinter,
}

#[inline(always)]
fn end_check() -> SlotCheck {
    static NOT_ZERO: usize = 1;
    SlotCheck { slot: &raw const NOT_ZERO as usize, word: 0 }
}

impl LastStack {
    pub(super) fn new(fingerprinter: Fingerprinter) -> Self {
        let fingerprint = fingerprinter.of(Sequence::Stack, []);
        let outside = StackLevel { fingerprint, sp: usize::MAX, fp: 0 };
        let (checks, levels) = ([end_check(); 2].into(), [outside; 2].into());
        let (guests, listed) = Default::default();
        Self { checks, levels, last: 0, unchanged: 0, guests, listed, fingerprinter }
    }

    pub(super) fn forget(&mut self) {
        (self.last, self.unchanged, self.checks[1]) = (0, 0, end_check());
        self.listed.keep_at_most(0);
    }

    /// Makes room for this many checks, if there is less.
    pub(super) fn reserve(&mut self, checks: usize) {
        if self.checks.len() < checks {
            let (old_checks, old_levels) = (&self.checks, &self.levels);
            let kept = |at: usize| at.min(old_checks.len() - 1);
            (self.checks, self.levels) = (
                (0..checks).map(|at| old_checks[kept(at)]).collect(),
                (0..checks).map(|at| old_levels[kept(at)]).collect(),
            );
        }
    }

    /// Captures the callers of the frame at `start`. If that fails, the last stack stays.
    ///
    /// # Safety
    /// All captures since [`forget`](Self::forget) must be of one stack, which is still mapped.
    #[inline(always)]
    pub(super) unsafe fn capture(
        &mut self,
        start: WalkStart,
        rules: &mut RuleFinder,
        steps: &mut [WalkStep],
    ) -> Result<(), QuickWalkError> {
        let first = &raw const *self.checks as *const SlotCheck;
        // SAFETY: The caller vouches for the slots, and the check after the last one differs.
        let differing = unsafe { cpu::first_difference(first.wrapping_add(1), 0) };
        // The innermost level that the walk may still land on, and the frames inside it.
        let mut kept = (differing as usize - first as usize) / size_of::<SlotCheck>() - 1;
        let mut count = 0;
        let (checks, levels, (table, rules)) = (&*self.checks, &*self.levels, rules.for_walk());
        let mut at = start.position(table, rules);
        loop {
            if !at.rule.is_call() {
                if at.rule.is_unusual() {
                    return Err(QuickWalkError::Unusual);
                }
                kept = 0;
                break;
            }
            let Some(slot) = at.leave(&start.stack) else { return Err(QuickWalkError::Unusual) };
            let mut level = &levels[kept];
            while level.sp < at.sp {
                kept -= 1;
                level = &levels[kept];
            }
            if level.sp == at.sp
                && checks[kept].slot == slot
                && (level.fp == 0
                    || matches!(start.stack.read_word(at.fp_slot), Some(fp) if fp == level.fp))
            {
                break;
            }
            let Some(word) = start.stack.read_word(slot) else {
                return Err(QuickWalkError::Unusual);
            };
            if count == steps.len() {
                return Err(QuickWalkError::Full);
            }
            let step = &mut steps[count];
            (step.rule, step.identity) = rules.quick(table, word);
            step.slot = slot;
            step.word = word;
            step.sp = at.sp;
            at.rule = step.rule;
            count += 1;
        }
        self.replace_inside(kept, steps, count)
    }

    /// Puts the first `count` steps, which come innermost first, after level `kept`.
    #[inline(always)]
    fn replace_inside(
        &mut self,
        kept: usize,
        steps: &[WalkStep],
        mut count: usize,
    ) -> Result<(), QuickWalkError> {
        let (checks, levels, fingerprinter) =
            (&mut *self.checks, &mut *self.levels, self.fingerprinter);
        if kept + 2 * count + 2 > checks.len() {
            return Err(QuickWalkError::Full);
        }
        let (mut last, StackLevel { mut fingerprint, mut sp, mut fp }) = (kept, levels[kept]);
        while count > 0 {
            count -= 1;
            let step = &steps[count];
            if fp != 0 && step.rule.saved_fp_below() != 0 {
                last += 1;
                checks[last] = SlotCheck { slot: sp - step.rule.saved_fp_below(), word: fp };
                levels[last] = StackLevel { fingerprint, sp: sp - 1, fp };
                fp = 0;
            }
            if step.rule.is_from_fp() {
                fp = sp - step.rule.size();
            }
            sp = step.sp;
            fingerprint = fingerprinter.extend(fingerprint, step.identity);
            last += 1;
            checks[last] = SlotCheck { slot: step.slot, word: step.word };
            levels[last] = StackLevel { fingerprint, sp, fp };
        }
        checks[last + 1] = end_check();
        self.last = last;
        if kept < self.unchanged {
            self.unchanged = kept;
        }
        self.listed.keep_at_most(kept);
        Ok(())
    }

    /// The fingerprint of the native frames.
    #[inline(always)]
    pub(super) fn fingerprint(&self) -> Fingerprint {
        self.levels[self.last].fingerprint
    }

    /// The fingerprint of the guest's frames and of their places in the last stack.
    pub(super) fn guest_fingerprint(&mut self, pushed: &[PushedFrame]) -> Fingerprint {
        let is_same = |&(known, now): &(&GuestLevel, &PushedFrame)| {
            known.pushed.frame == now.frame
                && known.pushed.anchor == now.anchor
                && known.position <= self.unchanged
        };
        let kept = self.guests.iter().zip(pushed).take_while(is_same).count();
        self.guests.truncate(kept);
        let (levels, fingerprinter) = (&self.levels[..=self.last], self.fingerprinter);
        let mut fingerprint = match self.guests.last() {
            Some(known) => known.fingerprint,
            None => fingerprinter.of(Sequence::Pushed, []),
        };
        for &pushed in &pushed[kept..] {
            let position = levels.partition_point(|level| level.sp >= pushed.anchor);
            fingerprint = fingerprinter.extend(fingerprint, pushed.frame.word());
            fingerprint = fingerprinter.extend(fingerprint, position as u64);
            self.guests.push(GuestLevel { pushed, position, fingerprint });
        }
        self.unchanged = self.last;
        fingerprint
    }

    /// The frames of the last stack, innermost first. They may be more than a stack keeps.
    pub(super) fn frames(&mut self, rules: &mut ThreadRules) -> &[RawFrame] {
        for at in self.listed.drop_changed() + 1..=self.last {
            let address = cpu::code_address(self.checks[at].word);
            let is_saved_fp = self.levels[at].sp == self.levels[at - 1].sp - 1;
            let lacks_callers = at == 1 && rules.is_lost(address);
            match rules.generated_frames(address) {
                _ if is_saved_fp || address == 0 => self.listed.add_level(&[]),
                [] if lacks_callers => {
                    self.listed
                        .add_level(&[modules::frame(address - 1), RawFrame::mark(Mark::Gap)]);
                }
                [] => self.listed.add_level(&[modules::frame(address - 1)]),
                generated => self.listed.add_level(generated),
            }
        }
        self.listed.frames()
    }

    /// Gives `walked` the frames of the last stack, with their positions.
    pub(super) fn list(&mut self, rules: &mut ThreadRules, walked: &mut Walked) {
        self.frames(rules);
        walked.clear();
        for (level, frame) in self.listed.with_levels() {
            if !walked.push(frame, Position::on_own_stack(self.levels[level].sp)) {
                break;
            }
        }
    }
}
