//! Walks ordinary frames by their [quick rules](QuickRule), and notes the slots that it read.
//! Runs in the allocator hook.
//!
//! The loops here and in the callers index slices and call nothing, because in a debug build
//! each iterator or closure would cost more than a whole step.

use std::mem::offset_of;

use super::quick_rules::{QuickRule, RuleTable};
use super::registers::Registers;
use super::rule_finder::ThreadRules;
use super::walk::KnownStack;
use super::{cpu, modules};
use crate::guest::{Position, PushedFrame};
use crate::unwind::walked::Walked;
use crate::{Mark, RawFrame};

/// A frame that a walk has reached.
#[derive(Clone, Copy, Default)]
pub(super) struct WalkStep {
    /// Where the return address into the frame lies, and that word.
    pub(super) slot: usize,
    pub(super) word: usize,
    pub(super) sp: usize,
    pub(super) rule: QuickRule,
    /// What stands for the frame in a whole stack's fingerprint: its address, unless its code is generated.
    pub(super) identity: u64,
}

/// What a walk needs to know of its frame to reach the next.
pub(super) struct WalkPosition {
    pub(super) sp: usize,
    /// The slot that holds the frame's frame pointer.
    pub(super) fp_slot: usize,
    pub(super) rule: QuickRule,
}

impl WalkPosition {
    /// Moves to the caller, whose rule is yet to be set, and returns the slot of the return address
    /// into it. `None` if the frame pointer leads nowhere.
    #[inline(always)]
    pub(super) fn leave(&mut self, stack: &KnownStack) -> Option<usize> {
        let rule = self.rule;
        if rule.is_from_fp() {
            self.sp = match stack.read_word(self.fp_slot) {
                // Every step moves outward, so the walk ends.
                Some(fp) if fp >= self.sp && fp <= isize::MAX as usize => fp,
                _ => return None,
            };
        }
        self.sp += rule.size();
        if rule.saved_fp_below() != 0 {
            self.fp_slot = self.sp - rule.saved_fp_below();
        }
        Some(self.sp - rule.return_address_below())
    }
}

/// Why a quick walk gave up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum QuickWalkError {
    /// The walk met a frame without a quick rule, or would have left the stack.
    Unusual,
    /// The walk's buffer is too small.
    Full,
}

/// Where a walk starts: registers that lie in the frame which they describe.
#[derive(Clone, Copy)]
pub(super) struct WalkStart<'a> {
    pub(super) registers: &'a Registers,
    /// The address of the registers.
    pub(super) base: usize,
    /// The readable stack, from `base` on.
    pub(super) stack: KnownStack,
}

impl WalkStart<'_> {
    /// Our own frame.
    #[inline(always)]
    pub(super) fn position(&self, table: RuleTable, rules: &mut ThreadRules) -> WalkPosition {
        // Rules are found by return address, which lies just after the code that it stands for.
        let (rule, _) = rules.quick(table, self.registers.pc + 1);
        WalkPosition { sp: self.registers.sp, fp_slot: self.base + offset_of!(Registers, fp), rule }
    }

    /// The slot that stands for the return address into our own frame.
    #[inline(always)]
    pub(super) fn pc_slot(&self) -> usize {
        self.base + offset_of!(Registers, pc)
    }

    /// The slot that holds the frame pointer of step `at`, whose `sp` must be known.
    #[inline(always)]
    pub(super) fn fp_slot(&self, steps: &[WalkStep], mut at: usize) -> usize {
        while at > 0 {
            let below = steps[at - 1].rule.saved_fp_below();
            if below != 0 {
                return steps[at].sp - below;
            }
            at -= 1;
        }
        self.base + offset_of!(Registers, fp)
    }
}

/// Gives `walked` the frames that a walk has reached beyond our own, with the guest's among them.
pub(super) fn list_steps(steps: &[WalkStep], pushed: &[PushedFrame], walked: &mut Walked) {
    walked.clear();
    for step in &steps[1..] {
        if let Some(address) = cpu::code_address(step.word).checked_sub(1) {
            walked.push_code(address, modules::frame(address), step.sp);
        }
    }
    if steps.last().is_some_and(|step| step.rule.is_lost()) {
        walked.push(RawFrame::mark(Mark::Gap), Position::OUTSIDE_ALL);
    }
    walked.merge(pushed);
}
