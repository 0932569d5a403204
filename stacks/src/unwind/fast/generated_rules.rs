//! Lets one thread's quick walks pass through generated code. Runs in the allocator hook.
//!
//! Hazard: the same address may later mean other code. So all of this holds only until some code
//! is unregistered, and a stack is known by its frames, and not by its addresses.

use hashbrown::HashMap;
use stackspy_process::os::KeepErrno;

use super::quick_rules::QuickRule;
use super::rules::{Code, Rule};
use crate::guest::generated::table::{CODE, CodePlace};
use crate::ranges::RangeReader;
use crate::{Fingerprinter, RawFrame, Sequence};

/// A call in generated code.
struct Call {
    rule: QuickRule,
    /// A hash of the frames, which stands for them in a stack's fingerprint.
    identity: u64,
    /// The guest frames at the call, innermost first.
    frames: Box<[RawFrame]>,
}

#[derive(Default)]
pub(super) struct GeneratedRules {
    removals: usize,
    by_return_address: HashMap<usize, Call>,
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

    /// The rule and the identity of a call that has been learnt.
    #[inline(always)]
    pub(super) fn get(&self, return_address: usize) -> Option<(QuickRule, u64)> {
        self.by_return_address.get(&return_address).map(|call| (call.rule, call.identity))
    }

    /// The frames of a call whose rule has been learnt, innermost first.
    #[inline(always)]
    pub(super) fn frames(&self, return_address: usize) -> &[RawFrame] {
        self.by_return_address.get(&return_address).map_or(&[], |call| &call.frames)
    }

    /// Learns a call, and returns what [`get`](Self::get) will.
    pub(super) fn learn(&mut self, return_address: usize) -> (QuickRule, u64) {
        let reader = RangeReader::new();
        let Some(place) = CodePlace::at(return_address - 1, &reader) else {
            return (QuickRule::UNUSUAL, 0);
        };
        let rule = Rule::of_generated(place.unwinding());
        let rule = QuickRule::new(Code { rule, is_permanent: true, ..Code::unknown(0) }, false);
        let words = place.frames().iter().map(|frame| frame.word());
        let identity = Fingerprinter::of_process().of(Sequence::Stack, words).index() as u64;
        let call = Call { rule, identity, frames: place.frames().into() };
        self.by_return_address.insert(return_address, call);
        (rule, identity)
    }
}
