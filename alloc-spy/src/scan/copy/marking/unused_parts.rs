//! Judges the parts of containers that seem unused: how large they are, and whether their pointers are stale.

use std::ops::Range;

use stackspy_report::Storage;

use super::mark::{Mark, Trust};
use super::{Marker, Source};
use crate::scan::copy::blocks::ADDRESS_MASK;
use crate::scan::copy::containers::{Container, Usage};
use crate::scan::copy::memory::{WORD, word};
use crate::scan::copy::tables::NodeId;

impl Marker<'_> {
    /// Any of the pointers may be stale or a borrow, so only what all of them leave unused is called spare.
    pub(super) fn note_used_bytes(&mut self, index: usize, containers: [Option<Container>; 2]) {
        for container in containers.into_iter().flatten() {
            let length = container.capacity_and_length().map_or(0, |(_, length)| length);
            let used = u32::try_from(length * container.element_bytes).unwrap_or(u32::MAX);
            self.most_used[index] = self.most_used[index].max(used);
        }
    }

    /// Counts a container's capacity and length for the group of its block.
    pub(super) fn note_filling(&mut self, index: usize, group: u32, container: &Container) {
        if let Some((capacity, mut length)) = container.capacity_and_length() {
            if self.marks[index].has(Mark::IS_DISPUTED) {
                length = match self.most_used[index] {
                    u32::MAX => capacity,
                    used => (used as usize / container.element_bytes).clamp(length, capacity),
                };
            }
            self.fillings.add(group, container.element_bytes, (capacity, length));
        }
    }

    /// Follows the pointers in those unused parts of containers that may be in use after all.
    pub(super) fn follow_unclear_parts(&mut self) {
        let memory = self.memory;
        while let Some(index) = self.unsettled.pop().map(|index| index as usize) {
            let (block, mark) = (self.blocks.all[index], self.marks[index]);
            self.marks[index].0 |= Mark::IS_SETTLED;
            let Some(container) = self.container(mark.slot(), index) else { continue };
            let is_disputed = mark.has(Mark::IS_DISPUTED);
            let node = self.nodes[index];
            container.visit(block, |range, usage| {
                let may_be_used = match usage {
                    Usage::Used | Usage::Likely => false,
                    Usage::Unclear => is_disputed || !self.is_left_behind(range.clone(), node),
                    Usage::Spare => is_disputed,
                };
                if may_be_used {
                    memory.visit_block(range, |part| {
                        self.follow(part, Source::Block(node), Trust::Doubtful)
                    });
                }
            });
            self.drain(Trust::Doubtful);
        }
    }

    /// Whether the values in a part of a container have moved on: some of their blocks have been freed, or
    /// have another owner.
    fn is_left_behind(&self, part: Range<usize>, container: NodeId) -> bool {
        const LEAST_EVIDENCE: usize = 4;
        const MOST_OTHERS_FOR_EACH_FREED: usize = 16;
        let (mut freed, mut moved, mut others) = (0, 0, 0);
        let mut judge = |pointer: usize| match self.blocks.find(pointer) {
            Some(index) if !self.is_held(index) => others += 1,
            Some(index) => {
                let (target, holder) =
                    (self.blocks.all[index], self.tree.nodes[self.nodes[index] as usize].parent);
                let is_owned = pointer == target.start
                    && self.storage(target) != Storage::Counted
                    && self.marks[index].trust() <= Trust::Local as u64;
                moved += usize::from(is_owned && holder != Some(container));
            }
            None => freed += usize::from(self.table.was_freed(pointer)),
        };
        let may_be_pointer = |value: &usize| (1 << 16..=ADDRESS_MASK).contains(value);
        self.memory.visit_block(part, |part| {
            part.step_by(WORD).map(word).filter(may_be_pointer).for_each(&mut judge)
        });
        // Another owner says less than a free, since its own pointer may be the stale one.
        freed + moved >= LEAST_EVIDENCE && freed * MOST_OTHERS_FOR_EACH_FREED + moved / 2 >= others
    }
}
