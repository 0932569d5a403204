//! Lets one thread's quick walks pass through generated code. Runs in the allocator hook.
//!
//! Hazard: the same address may later mean other code. So all of this holds only until some code
//! is unregistered, and a stack is known by its frames, and not by its addresses.

use hashbrown::HashMap;
use stackspy_process::os::KeepErrno;

use super::quick_rules::QuickRule;
use super::rules::{Code, Rule};
use crate::Fingerprint;
use crate::guest::generated::table::{CODE, CodePlace};
use crate::ranges::RangeReader;

const MOST_STACKS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct GeneratedRules {
    removals: usize,
    by_return_address: HashMap<usize, QuickRule>,
    /// Maps the fingerprint of a stack's addresses to the fingerprint of its frames.
    stacks: HashMap<Fingerprint, Fingerprint>,
}

impl GeneratedRules {
    /// Forgets what may no longer hold, and says whether it did.
    #[inline(always)]
    pub(super) fn forget_if_stale(&mut self) -> bool {
        let removals = CODE.removals();
        let is_stale = removals != self.removals;
        if is_stale {
            let _errno = KeepErrno::now();
            *self = Self { removals, ..Self::default() };
        }
        is_stale
    }

    #[inline(always)]
    pub(super) fn get(&self, return_address: usize) -> Option<QuickRule> {
        self.by_return_address.get(&return_address).copied()
    }

    pub(super) fn learn(&mut self, return_address: usize) -> QuickRule {
        let reader = RangeReader::new();
        let Some(place) = CodePlace::at(return_address - 1, &reader) else {
            return QuickRule::UNUSUAL;
        };
        let rule = Rule::of_generated(place.unwinding());
        let rule = QuickRule::new(Code { rule, is_permanent: true, ..Code::unknown(0) }, false);
        self.by_return_address.insert(return_address, rule);
        rule
    }

    #[inline(always)]
    pub(super) fn frames_of(&self, addresses: Fingerprint) -> Option<Fingerprint> {
        self.stacks.get(&addresses).copied()
    }

    pub(super) fn add_stack(&mut self, addresses: Fingerprint, frames: Fingerprint) {
        if self.stacks.len() == MOST_STACKS {
            self.stacks.clear();
        }
        self.stacks.insert(addresses, frames);
    }
}
