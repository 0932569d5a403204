//! Compares the pointers to a counted block with its own counts, which tells whether one of them is stale.

use stackspy_process::frozen_copy::MappedVec;
use stackspy_report::Storage;

use super::Marker;
use super::mark::Trust;
use crate::scan::copy::memory::{WORD, word};

impl Marker<'_> {
    /// Holds all that is left to be reached. A counted block stays out if its counts show that the pointer
    /// to it is stale, also once all other blocks have their holders.
    pub(in crate::scan::copy) fn finish(&mut self) -> Option<()> {
        const MOST_ROUNDS: usize = 6;
        for round in 0.. {
            self.drain(Trust::Doubtful);
            self.follow_unclear_parts();
            match round < MOST_ROUNDS && !self.postponed.is_empty() {
                true => self.count_references()?,
                false => self.references = MappedVec::zeros(0)?,
            }
            let mut has_held = false;
            for at in 0..self.postponed.len() {
                let index = self.postponed[at] as usize;
                if !self.is_held(index) && !self.has_all_references(index) {
                    self.hold(index, self.nodes[index]);
                    self.follow_block(index);
                    has_held = true;
                }
            }
            if !has_held {
                break;
            }
        }
        while let Some(index) = self.postponed.pop().map(|index| index as usize) {
            if !self.is_held(index) {
                self.nodes[index] = 0;
            }
        }
        Some(())
    }

    /// Counts the pointers among the blocks that are not held.
    pub(in crate::scan::copy) fn count_references(&mut self) -> Option<()> {
        self.references = MappedVec::zeros(0)?;
        let mut references = MappedVec::zeros(self.blocks.all.len())?;
        for (_, &block) in
            self.blocks.all.iter().enumerate().filter(|&(index, _)| !self.is_held(index))
        {
            self.blocks.visit_targets(block, self.memory, |target, is_at_start| {
                if is_at_start && !self.is_held(target) {
                    references[target] = references[target].saturating_add(1);
                }
            });
        }
        self.references = references;
        Some(())
    }

    /// How many more pointers have been counted than a block says there are, if it starts as an `Rc` does.
    pub(in crate::scan::copy) fn surplus_references(&self, index: usize) -> Option<isize> {
        let block = self.blocks.all[index];
        let is_plausible = |count: &usize| (1..1 << 32).contains(count);
        (block.size() >= 2 * WORD && block.start.is_multiple_of(WORD)).then_some(())?;
        let (strong, weak) = (
            Some(word(block.start)).filter(is_plausible)?,
            Some(word(block.start + WORD)).filter(is_plausible)?,
        );
        // All strong pointers together count as one weak one.
        Some(*self.references.get(index)? as isize - (strong + weak - 1) as isize)
    }

    /// Like [`has_all_references`](Self::has_all_references), while some that were counted may be stale.
    pub(super) fn may_have_all_references(&self, index: usize) -> bool {
        self.storage(self.blocks.all[index]) == Storage::Counted
            && self.surplus_references(index) >= Some(0)
    }

    /// Whether all pointers that a counted block knows of come from blocks that are not held.
    fn has_all_references(&self, index: usize) -> bool {
        self.storage(self.blocks.all[index]) == Storage::Counted
            && self.surplus_references(index) == Some(0)
    }
}
