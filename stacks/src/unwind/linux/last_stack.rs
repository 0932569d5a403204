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
use crate::{Fingerprint, Fingerprinter, RawFrame, Sequence};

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
        let unchanged = (differing as usize - first as usize) / size_of::<SlotCheck>();
        match self.walk(start, unchanged, rules, steps) {
            Ok((kept, count)) => self.replace_inside(kept, &steps[..count]),
            Err(error) => Err(error),
        }
    }

    /// Walks until it lands on one of the outermost `unchanged` levels. Returns that level, and how
    /// many frames lie inside it, which it puts into `steps`.
    #[inline(always)]
    fn walk(
        &self,
        start: WalkStart,
        unchanged: usize,
        rules: &mut RuleFinder,
        steps: &mut [WalkStep],
    ) -> Result<(usize, usize), QuickWalkError> {
        let (table, rules) = rules.for_walk();
        let (mut at, mut levels) = (start.position(table, rules), &self.levels[..unchanged]);
        let (room, mut unused) = (steps.len(), steps);
        while at.rule.is_call() {
            let Some(slot) = at.leave(&start.stack) else { return Err(QuickWalkError::Unusual) };
            while let [outer @ .., level] = levels
                && level.sp <= at.sp
            {
                if level.sp == at.sp
                    && self.checks[outer.len()].slot == slot
                    && (level.fp == 0
                        || matches!(start.stack.read_word(at.fp_slot), Some(fp) if fp == level.fp))
                {
                    return Ok((outer.len(), room - unused.len()));
                }
                levels = outer;
            }
            let Some(word) = start.stack.read_word(slot) else {
                return Err(QuickWalkError::Unusual);
            };
            let [step, rest @ ..] = unused else { return Err(QuickWalkError::Full) };
            let (rule, identity) = rules.quick(table, word);
            at.rule = rule;
            step.set(slot, word, &at, identity);
            unused = rest;
        }
        if at.rule.is_unusual() {
            Err(QuickWalkError::Unusual)
        } else {
            Ok((0, room - unused.len()))
        }
    }

    /// Puts the steps, which come innermost first, after level `kept`.
    #[inline(always)]
    fn replace_inside(
        &mut self,
        kept: usize,
        mut steps: &[WalkStep],
    ) -> Result<(), QuickWalkError> {
        let (checks, fingerprinter) = (&mut *self.checks, self.fingerprinter);
        if kept + 2 * steps.len() + 2 > checks.len() {
            return Err(QuickWalkError::Full);
        }
        let levels = &mut self.levels[..checks.len()];
        let (mut last, mut level) = (kept, levels[kept]);
        while let [inner @ .., step] = steps {
            if level.fp != 0 && step.rule.saved_fp_below() != 0 {
                last += 1;
                checks[last] =
                    SlotCheck { slot: level.sp - step.rule.saved_fp_below(), word: level.fp };
                levels[last] = StackLevel { sp: level.sp - 1, ..level };
                level.fp = 0;
            }
            if step.rule.is_from_fp() {
                level.fp = level.sp - step.rule.size();
            }
            level.sp = step.sp;
            level.fingerprint = fingerprinter.extend(level.fingerprint, step.identity);
            last += 1;
            checks[last] = SlotCheck { slot: step.slot, word: step.word };
            levels[last] = level;
            steps = inner;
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
    pub(super) fn frames(&mut self, rules: &ThreadRules) -> &[RawFrame] {
        for at in self.listed.drop_changed() + 1..=self.last {
            let address = cpu::code_address(self.checks[at].word);
            let is_saved_fp = self.levels[at].sp == self.levels[at - 1].sp - 1;
            match rules.generated_frames(address) {
                _ if is_saved_fp || address == 0 => self.listed.add_level(&[]),
                [] => self.listed.add_level(&[modules::frame(address - 1)]),
                generated => self.listed.add_level(generated),
            }
        }
        self.listed.frames()
    }

    /// Gives `walked` the frames of the last stack, with their positions.
    pub(super) fn list(&mut self, rules: &ThreadRules, walked: &mut Walked) {
        self.frames(rules);
        walked.clear();
        for (level, frame) in self.listed.with_levels() {
            if !walked.push(frame, Position::on_own_stack(self.levels[level].sp)) {
                break;
            }
        }
    }
}
