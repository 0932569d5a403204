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
use super::quick_walk::{QuickWalkError, RuleFinder, WalkStart, WalkStep};
use super::registers::SlotCheck;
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
        let mut kept = (differing as usize - first as usize) / size_of::<SlotCheck>() - 1;

        let (checks, levels) = (&*self.checks, &*self.levels);
        let mut step = start.first_step(rules);
        let mut count = 0;
        loop {
            if count + 1 >= steps.len() {
                return Err(QuickWalkError::Full);
            }
            steps[count] = step;
            count += 1;
            if !step.rule.is_call() {
                if step.rule.is_unusual() {
                    return Err(QuickWalkError::Unusual);
                }
                kept = 0;
                break;
            }
            let Some(sp) = start.caller_sp(steps, count, &step) else {
                return Err(QuickWalkError::Unusual);
            };
            let slot = sp - step.rule.return_address_below();
            while levels[kept].sp < sp {
                kept -= 1;
            }
            if levels[kept].sp == sp && checks[kept].slot == slot {
                if levels[kept].fp == 0 {
                    break;
                }
                steps[count].sp = sp;
                let fp = start.stack.read_word(start.fp_slot(steps, count));
                if matches!(fp, Some(fp) if fp == levels[kept].fp) {
                    break;
                }
            }
            let Some(word) = start.stack.read_word(slot) else {
                return Err(QuickWalkError::Unusual);
            };
            step = WalkStep { slot, word, sp, rule: rules.quick(word) };
        }
        self.replace_inside(kept, steps, count, rules)
    }

    /// Puts all of `count` steps but the first, which is our own frame, after level `kept`.
    #[inline(never)]
    fn replace_inside(
        &mut self,
        kept: usize,
        steps: &[WalkStep],
        mut count: usize,
        rules: &RuleFinder,
    ) -> Result<(), QuickWalkError> {
        let (checks, levels) = (&mut *self.checks, &mut *self.levels);
        if kept + 2 * count > checks.len() {
            return Err(QuickWalkError::Full);
        }
        let (mut last, mut level, fingerprinter) = (kept, levels[kept], self.fingerprinter);
        while count > 1 {
            count -= 1;
            let WalkStep { slot, word, sp, rule } = steps[count];
            if level.fp != 0 && rule.saved_fp_below() != 0 {
                last += 1;
                checks[last] = SlotCheck { slot: level.sp - rule.saved_fp_below(), word: level.fp };
                levels[last] = StackLevel { sp: level.sp - 1, ..level };
                level.fp = 0;
            }
            if rule.is_from_fp() {
                level.fp = level.sp - rule.size();
            }
            level.sp = sp;
            level.fingerprint = match rule.is_of_generated_code() {
                false => fingerprinter.extend(level.fingerprint, cpu::code_address(word) as u64),
                true => extend_by_generated(fingerprinter, level.fingerprint, rules, word),
            };
            last += 1;
            checks[last] = SlotCheck { slot, word };
            levels[last] = level;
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
    pub(super) fn frames(&mut self, rules: &RuleFinder) -> &[RawFrame] {
        for at in self.listed.drop_changed() + 1..=self.last {
            let word = self.checks[at].word;
            let is_saved_fp = self.levels[at].sp == self.levels[at - 1].sp - 1;
            match (cpu::code_address(word), rules.generated_frames(word)) {
                (address, _) if is_saved_fp || address == 0 => self.listed.add_level(&[]),
                (address, []) => self.listed.add_level(&[modules::frame(address - 1)]),
                (_, generated) => self.listed.add_level(generated),
            }
        }
        self.listed.frames()
    }

    /// Gives `walked` the frames of the last stack, with their positions.
    pub(super) fn list(&mut self, rules: &RuleFinder, walked: &mut Walked) {
        self.frames(rules);
        walked.clear();
        for (level, frame) in self.listed.with_levels() {
            if !walked.push(frame, Position::on_own_stack(self.levels[level].sp)) {
                break;
            }
        }
    }
}

/// The fingerprint with the frames of a call in generated code, whose address may later mean another.
#[inline(never)]
fn extend_by_generated(
    fingerprinter: Fingerprinter,
    outer: Fingerprint,
    rules: &RuleFinder,
    word: usize,
) -> Fingerprint {
    let frames = rules.generated_frames(word).iter().rev();
    frames.fold(outer, |so_far, frame| fingerprinter.extend(so_far, frame.word()))
}
