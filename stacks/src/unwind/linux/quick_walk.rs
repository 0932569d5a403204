//! Walks ordinary frames by their [quick rules](QuickRule), and notes the slots that it read.
//! Runs in the allocator hook.
//!
//! The loops here and in the callers index slices and call nothing, because in a debug build
//! each iterator or closure would cost more than a whole step.

use std::mem::offset_of;

use hashbrown::HashMap;
use stackspy_process::os::KeepErrno;

use super::generated_rules::GeneratedRules;
use super::quick_rules::{CountedFrames, QuickRule};
use super::registers::Registers;
use super::rules::{Code, Rules};
use super::walk::KnownStack;
use super::{cpu, modules};
use crate::RawFrame;
use crate::guest::PushedFrame;
use crate::unwind::walked::Walked;

/// A frame that a walk has reached.
#[derive(Clone, Copy, Default)]
pub(super) struct WalkStep {
    /// Where the return address into the frame lies, and that word.
    pub(super) slot: usize,
    pub(super) word: usize,
    pub(super) sp: usize,
    pub(super) rule: QuickRule,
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
    #[inline(always)]
    pub(super) fn first_step(&self, rules: &mut RuleFinder) -> WalkStep {
        let Registers { pc, sp, .. } = *self.registers;
        // Rules are found by return address, which lies just after the code that it stands for.
        let rule = rules.quick(pc + 1);
        WalkStep { slot: self.base + offset_of!(Registers, pc), word: pc, sp, rule }
    }

    /// The stack pointer of the caller of `last`, which is the last of `count` steps.
    #[inline(always)]
    pub(super) fn caller_sp(
        &self,
        steps: &[WalkStep],
        count: usize,
        last: &WalkStep,
    ) -> Option<usize> {
        if !last.rule.is_from_fp() {
            return Some(last.sp + last.rule.size());
        }
        match self.stack.read_word(self.fp_slot(steps, count - 1)) {
            // Every step moves outward, so the walk ends.
            Some(fp) if fp >= last.sp => fp.checked_add(last.rule.size()),
            _ => None,
        }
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
    walked.merge(pushed);
}

/// One thread's access to the rules.
pub(super) struct RuleFinder {
    shared: CountedFrames,
    own: Rules,
    is_counted: HashMap<RawFrame, bool>,
    /// The rules of generated code, once the thread has met any.
    pub(super) generated: Option<GeneratedRules>,
}

impl RuleFinder {
    pub(super) fn new(shared: CountedFrames) -> Self {
        Self { shared, own: Rules::growing(), is_counted: HashMap::new(), generated: None }
    }

    pub(super) fn count_as(&mut self, counted: &CountedFrames) {
        if self.shared != *counted {
            self.shared = counted.clone();
            self.is_counted.clear();
        }
    }

    #[inline(always)]
    pub(super) fn quick(&mut self, word: usize) -> QuickRule {
        match self.shared.0.get(cpu::code_address(word)) {
            Some(rule) => rule,
            None => self.search(cpu::code_address(word)),
        }
    }

    #[inline(never)]
    fn search(&mut self, return_address: usize) -> QuickRule {
        let of_generated = self.generated.as_ref().and_then(|rules| rules.get(return_address));
        of_generated.unwrap_or_else(|| self.learn(return_address))
    }

    /// The guest frames at a return address into generated code, innermost first. Nothing for other
    /// code.
    #[inline(always)]
    pub(super) fn generated_frames(&self, word: usize) -> &[RawFrame] {
        match &self.generated {
            Some(generated) => generated.frames(cpu::code_address(word)),
            None => &[],
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(&mut self, return_address: usize) -> QuickRule {
        if let Some(rule) = self.shared.0.search(return_address) {
            return rule;
        }
        let _errno = KeepErrno::now();
        let code = self.code_at(return_address - 1);
        if let Some(generated) = self.generated.as_mut().filter(|_| code.frame.is_absolute()) {
            return generated.learn(return_address);
        }
        let rule = QuickRule::new(code, self.is_counted(code.frame));
        if code.is_permanent {
            self.shared.0.insert(return_address, rule);
        }
        rule
    }

    pub(super) fn code_at(&mut self, address: usize) -> Code {
        self.own.code_at(address)
    }

    pub(super) fn is_counted(&mut self, frame: RawFrame) -> bool {
        *self.is_counted.entry(frame).or_insert_with(|| self.shared.0.proves_counted(frame))
    }
}
