//! One thread's access to the rules. Runs in the allocator hook.

use hashbrown::HashMap;
use stackspy_process::os::KeepErrno;

use super::cpu;
use super::generated_rules::GeneratedRules;
use super::quick_rules::{CountedFrames, QuickRule, RuleTable};
use super::rule_cache::Rules;
use super::rules::{Code, Standing};
use crate::RawFrame;

/// The rules that all threads share, and those that only one has.
pub(super) struct RuleFinder {
    /// The same as `own` has. With two, a walk can keep the table while it learns.
    shared: CountedFrames,
    pub(super) own: ThreadRules,
}

impl RuleFinder {
    pub(super) fn new(shared: CountedFrames) -> Self {
        let (rules, is_counted) = (Rules::growing(), HashMap::new());
        Self {
            own: ThreadRules { shared: shared.clone(), rules, is_counted, generated: None },
            shared,
        }
    }

    pub(super) fn count_as(&mut self, counted: &CountedFrames) {
        if self.shared != *counted {
            (self.shared, self.own.shared) = (counted.clone(), counted.clone());
            self.own.is_counted.clear();
        }
    }

    /// What [`ThreadRules::quick`] needs.
    #[inline(always)]
    pub(super) fn for_walk(&mut self) -> (RuleTable<'_>, &mut ThreadRules) {
        (self.shared.0.table(), &mut self.own)
    }
}

/// Finds the rules that the shared table lacks.
pub(super) struct ThreadRules {
    shared: CountedFrames,
    rules: Rules,
    is_counted: HashMap<RawFrame, bool>,
    /// The rules of generated code, once the thread has met any.
    pub(super) generated: Option<GeneratedRules>,
}

impl ThreadRules {
    /// The rule at a return address, and the frame's [identity](super::quick_walk::WalkStep).
    #[inline(always)]
    pub(super) fn quick(&mut self, table: RuleTable, word: usize) -> (QuickRule, u64) {
        let return_address = cpu::code_address(word);
        match table.get(return_address) {
            Some(rule) => (rule, return_address as u64),
            None => self.search(return_address),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, return_address: usize) -> (QuickRule, u64) {
        let of_generated = self.generated.as_ref().and_then(|rules| rules.get(return_address));
        of_generated.unwrap_or_else(|| self.learn(return_address))
    }

    #[inline(never)]
    fn learn(&mut self, return_address: usize) -> (QuickRule, u64) {
        if let Some(rule) = self.shared.0.search(return_address) {
            return (rule, return_address as u64);
        }
        let _errno = KeepErrno::now();
        let code = self.code_at(return_address - 1, Standing::InCall);
        if let Some(generated) = self.generated.as_mut().filter(|_| code.frame.is_absolute()) {
            return generated.learn(return_address);
        }
        let rule = QuickRule::new(code, self.is_counted(code.frame));
        if code.is_permanent {
            self.shared.0.insert(return_address, rule);
        }
        (rule, return_address as u64)
    }

    /// Whether nothing can find the callers of the frame with this return address.
    pub(super) fn is_lost(&mut self, return_address: usize) -> bool {
        self.search(return_address).0.is_lost()
    }

    /// The guest frames at a return address into generated code, innermost first. Nothing for other
    /// code.
    #[inline(always)]
    pub(super) fn generated_frames(&self, return_address: usize) -> &[RawFrame] {
        match &self.generated {
            Some(generated) => generated.frames(return_address),
            None => &[],
        }
    }

    pub(super) fn code_at(&mut self, address: usize, standing: Standing) -> Code {
        self.rules.code_at(address, standing)
    }

    pub(super) fn is_counted(&mut self, frame: RawFrame) -> bool {
        *self.is_counted.entry(frame).or_insert_with(|| self.shared.0.proves_counted(frame))
    }
}
