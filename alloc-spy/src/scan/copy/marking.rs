//! Gives each block that can be reached one holder.

use std::ops::Range;

use stackspy_model::scan::HolderKind;
use stackspy_process::frozen_copy::MappedVec;
use stackspy_report::Storage;

use super::blocks::{ADDRESS_MASK, Block, Blocks};
use super::containers::{Container, Layouts, Usage, trailer_of_task};
use super::memory::{Memory, WORD, word};
use super::tables::{Fillings, NodeId, Tree};
use crate::live::BlockTable;
use crate::scan::exchange::{Exchange, Origin};

/// A larger block of unknown type is taken for an array.
const LARGEST_STRUCTURE: usize = 4096;
/// Each word of a static is a root of its own, until the tree has this many nodes. Then neighbours share one.
const MOST_SINGLE_WORDS: usize = 8192;
const SHARED_ROOT_BYTES: usize = 4096;

/// How surely a pointer owns its block, the surest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Trust {
    /// An element of a container that is in use, or a field that is a container.
    Element,
    /// A field of a static or of a structure.
    Field,
    /// A local of a frame or of a task, which may have been moved from.
    Local,
    /// An element of an array of which any part may be stale, as in a ring buffer.
    Slot,
    /// A pointer into the middle of a block, or one without its container.
    Borrow,
    /// A word of memory that may well be unused.
    Doubtful,
}

/// Where pointers lie.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Block(NodeId),
    /// One of the roots, which starts at `start`. If it has variables, each gets a node.
    Root {
        index: u32,
        start: usize,
        is_variable: bool,
    },
    /// Memory that may be the allocator's own.
    Unrecorded(NodeId),
}

/// What is known of a block: the best pointer to it so far, and flags.
#[derive(Clone, Copy, Default)]
struct Mark(u64);

impl Mark {
    const IS_HELD: u64 = 1 << 63;
    /// The best pointer is a container's.
    const HAS_CONTAINER: u64 = 1 << 62;
    /// Another pointer does not say which elements are in use, or says otherwise. A container's length is
    /// too low while it is being filled or drained.
    const IS_DISPUTED: u64 = 1 << 61;
    /// Nothing follows the container's other elements, unless it comes to be disputed.
    const IS_SETTLED: u64 = 1 << 60;
    const IS_SHARED: u64 = 1 << 59;
    const TRUST_SHIFT: u32 = 52;
    const FLAGS: u64 = u64::MAX << 56;

    #[inline(always)]
    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// The address of the best pointer; 0 if there is none.
    #[inline(always)]
    fn slot(self) -> usize {
        (self.0 & ((1 << Self::TRUST_SHIFT) - 1)) as usize
    }

    #[inline(always)]
    fn trust(self) -> u64 {
        (self.0 & !Self::FLAGS) >> Self::TRUST_SHIFT
    }

    #[inline(always)]
    fn is_beaten_by(self, trust: Trust) -> bool {
        self.slot() == 0 || (trust as u64) < self.trust()
    }
}

pub(super) struct Marker<'a> {
    pub(super) blocks: &'a Blocks,
    pub(super) memory: &'a Memory,
    pub(super) exchange: &'a Exchange,
    pub(super) tree: Tree,
    /// For a block that is held, its node. For one that waits, that of its best holder so far.
    pub(super) nodes: MappedVec<NodeId>,
    table: &'a BlockTable,
    layouts: Layouts,
    marks: MappedVec<Mark>,
    /// The blocks that wait, by the trust in their best pointer, each list with its first that still does.
    queues: [(MappedVec<u32>, usize); Trust::Doubtful as usize + 1],
    /// The containers whose unused parts have pointers, and are yet to be judged.
    unsettled: MappedVec<u32>,
    /// The counted blocks whose best pointer is likely to be stale.
    postponed: MappedVec<u32>,
    /// For each block that is not held, the pointers to its start from others that are not.
    references: MappedVec<u32>,
    fillings: Fillings,
    /// For each container whose pointers disagree, the most bytes that any of them says are in use.
    most_used: MappedVec<u32>,
}

impl<'a> Marker<'a> {
    pub(super) fn new(
        blocks: &'a Blocks,
        memory: &'a Memory,
        table: &'a BlockTable,
        layouts: Layouts,
        exchange: &'a Exchange,
    ) -> Option<Self> {
        let count = blocks.all.len();
        let queue = || Some((MappedVec::with_capacity(count)?, 0));
        Some(Self {
            blocks,
            memory,
            exchange,
            tree: Tree::new()?,
            nodes: MappedVec::zeros(count)?,
            table,
            layouts,
            marks: MappedVec::filled(count, Mark::default())?,
            queues: [queue()?, queue()?, queue()?, queue()?, queue()?, queue()?],
            unsettled: MappedVec::with_capacity(count)?,
            postponed: MappedVec::with_capacity(count)?,
            references: MappedVec::zeros(0)?,
            fillings: Fillings::new()?,
            most_used: MappedVec::zeros(count)?,
        })
    }

    #[inline(always)]
    pub(super) fn is_held(&self, index: usize) -> bool {
        self.marks[index].has(Mark::IS_HELD)
    }

    #[inline(always)]
    pub(super) fn storage(&self, block: Block) -> Storage {
        self.exchange.group(block.bucket()).1
    }

    /// Notes each pointer in a range of memory.
    pub(super) fn follow(&mut self, range: Range<usize>, source: Source, trust: Trust) {
        let blocks = self.blocks;
        blocks.visit_pointers(range, |slot, pointer, index| {
            let is_tagged = word(slot) != pointer;
            self.note_pointer(
                slot,
                pointer,
                index,
                source,
                if is_tagged { Trust::Doubtful } else { trust },
            );
        });
    }

    fn container(&self, slot: usize, index: usize) -> Option<Container> {
        let block = self.blocks.all[index];
        self.layouts.recognise(
            slot,
            word(slot) & ADDRESS_MASK,
            block,
            self.storage(block),
            self.memory,
        )
    }

    fn note_pointer(
        &mut self,
        slot: usize,
        pointer: usize,
        index: usize,
        source: Source,
        trust: Trust,
    ) {
        let (block, mark) = (self.blocks.all[index], self.marks[index]);
        let (storage, is_at_start) = (self.storage(block), pointer == block.start);
        // glibc points to the head of a free chunk, which overlaps the last word of the block before.
        let may_be_allocators =
            !is_at_start && pointer.is_multiple_of(16) && pointer + WORD >= block.end();
        let is_outside_heap =
            matches!(source, Source::Unrecorded(_) | Source::Root { is_variable: true, .. });
        if slot == mark.slot() || (may_be_allocators && is_outside_heap) {
            return;
        }
        let container = self.layouts.recognise(slot, pointer, block, storage, self.memory);
        let is_disputed = match &container {
            None => !matches!(source, Source::Unrecorded(_)) && word(slot) == pointer,
            Some(new) => {
                mark.has(Mark::HAS_CONTAINER)
                    && self.container(mark.slot(), index).is_none_or(|old| !old.agrees_with(new))
            }
        };
        if is_disputed {
            if let Some(new) = container {
                self.note_used_bytes(index, [Some(new), self.container(mark.slot(), index)]);
            }
            if mark.has(Mark::IS_SETTLED) && !mark.has(Mark::IS_DISPUTED) {
                self.unsettled.push(index as u32);
            }
            self.marks[index].0 |= Mark::IS_DISPUTED;
        }
        // A boxed slice has its length after the pointer, and `Bytes` keeps the size beside it.
        let is_slice = || {
            let [before, after] =
                [-1, 1].map(|offset| self.memory.neighbour(slot, offset).unwrap_or(0));
            before == block.size() || (after > 0 && block.size().is_multiple_of(after))
        };
        let trust = match (container, storage) {
            (Some(_), _) if trust == Trust::Field => Trust::Element,
            (Some(_), _) => trust,
            (None, Storage::Vec | Storage::Deque) if !is_slice() => trust.max(Trust::Borrow),
            (None, _) if !is_at_start => trust.max(Trust::Borrow),
            // A local that points where another block does has most likely borrowed it.
            (None, _)
                if trust == Trust::Local
                    && self.references.get(index).is_some_and(|&count| count > 0)
                    && matches!(source, Source::Root { .. }) =>
            {
                Trust::Slot
            }
            (None, _) => trust,
        };
        if mark.has(Mark::IS_HELD) {
            if trust <= Trust::Field
                && container.is_none()
                && !mark.has(Mark::IS_SHARED)
                && storage != Storage::Task
            {
                let holder = self.node_of(source, slot);
                if self.tree.root_of(holder) != self.tree.root_of(self.nodes[index]) {
                    self.marks[index].0 |= Mark::IS_SHARED;
                }
            }
        } else if mark.is_beaten_by(trust) {
            let flags = self.marks[index].0 & Mark::IS_DISPUTED
                | if container.is_some() { Mark::HAS_CONTAINER } else { 0 };
            self.marks[index] = Mark(flags | (trust as u64) << Mark::TRUST_SHIFT | slot as u64);
            self.nodes[index] = self.node_of(source, slot);
            self.queues[trust as usize].0.push(index as u32);
        }
    }

    /// Any of the pointers may be stale or a borrow, so only what all of them leave unused is called spare.
    fn note_used_bytes(&mut self, index: usize, containers: [Option<Container>; 2]) {
        for container in containers.into_iter().flatten() {
            let length = container.capacity_and_length().map_or(0, |(_, length)| length);
            let used = u32::try_from(length * container.element_bytes).unwrap_or(u32::MAX);
            self.most_used[index] = self.most_used[index].max(used);
        }
    }

    #[inline]
    fn node_of(&mut self, source: Source, slot: usize) -> NodeId {
        match source {
            Source::Block(node) | Source::Unrecorded(node) => node,
            Source::Root { index, start, is_variable } => {
                let unit = if self.tree.nodes.len() < MOST_SINGLE_WORDS {
                    WORD
                } else {
                    SHARED_ROOT_BYTES
                };
                let distance = if is_variable { (slot - start) / unit * unit } else { 0 };
                self.tree.root(Origin::Root { index, distance: distance as u32 })
            }
        }
    }

    /// Gives each block that waits with at least this trust to its holder, and notes its pointers in turn.
    pub(super) fn drain(&mut self, least: Trust) {
        while let Some((queue, next)) =
            self.queues[..=least as usize].iter_mut().find(|(queue, next)| *next < queue.len())
        {
            let index = queue[*next] as usize;
            *next += 1;
            // A long list then takes the memory of one entry.
            if *next == queue.len() {
                queue.clear();
                *next = 0;
            }
            if self.is_held(index) {
                continue;
            }
            if self.marks[index].trust() >= Trust::Local as u64
                && self.may_have_all_references(index)
                && self.postponed.push(index as u32).is_some()
            {
                continue;
            }
            self.hold(index, self.nodes[index]);
            self.follow_block(index);
        }
    }

    /// Holds all that is left to be reached. A counted block stays out if its counts show that the pointer
    /// to it is stale, also once all other blocks have their holders.
    pub(super) fn finish(&mut self) -> Option<()> {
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

    /// Puts a block beneath a node.
    pub(super) fn hold(&mut self, index: usize, holder: NodeId) {
        let (group, storage) = self.exchange.group(self.blocks.all[index].bucket());
        // Wakers and the runtime's lists point to a task from everywhere, and none of them says why it lives.
        let is_reached = self.marks[index].slot() != 0;
        let holder = if storage == Storage::Task && is_reached {
            self.tree.root(Origin::Fixed(HolderKind::Tasks))
        } else {
            holder
        };
        self.nodes[index] = self.tree.child(holder, group);
        self.marks[index].0 |= Mark::IS_HELD;
    }

    fn follow_block(&mut self, index: usize) {
        let (block, mark, memory) = (self.blocks.all[index], self.marks[index], self.memory);
        let (source, (group, storage)) =
            (Source::Block(self.nodes[index]), self.exchange.group(block.bucket()));
        let Some(container) =
            mark.has(Mark::HAS_CONTAINER).then(|| self.container(mark.slot(), index)).flatten()
        else {
            if storage == Storage::Counted
                && block.size() >= 2 * WORD
                && block.start.is_multiple_of(WORD)
                && word(block.start) > 1
            {
                self.marks[index].0 |= Mark::IS_SHARED;
            }
            let trust = match storage {
                Storage::Task => Trust::Local,
                Storage::Vec | Storage::Deque | Storage::Slice => Trust::Slot,
                Storage::Unknown if block.size() > LARGEST_STRUCTURE => Trust::Slot,
                _ => Trust::Field,
            };
            let trailer = (storage == Storage::Task)
                .then(|| trailer_of_task(block, memory))
                .flatten()
                .unwrap_or(block.end());
            memory.visit_block(block.start..trailer, |part| self.follow(part, source, trust));
            return self.follow_trailer(trailer..block.end(), source);
        };
        if let Some((capacity, mut length)) = container.capacity_and_length() {
            if mark.has(Mark::IS_DISPUTED) {
                length = match self.most_used[index] {
                    u32::MAX => capacity,
                    used => (used as usize / container.element_bytes).clamp(length, capacity),
                };
            }
            self.fillings.add(group, container.element_bytes, (capacity, length));
        }
        let mut has_unused = false;
        container.visit(block, |range, usage| match usage {
            Usage::Used => {
                memory.visit_block(range, |part| self.follow(part, source, Trust::Element))
            }
            Usage::Likely => {
                memory.visit_block(range, |part| self.follow(part, source, Trust::Slot))
            }
            Usage::Unclear | Usage::Spare => has_unused = true,
        });
        if has_unused {
            self.unsettled.push(index as u32);
        }
    }

    /// The end of a task leads to other tasks and to wakers. Any other pointer there lies in its padding.
    fn follow_trailer(&mut self, range: Range<usize>, source: Source) {
        let blocks = self.blocks;
        blocks.visit_pointers(range, |slot, pointer, index| {
            match self.storage(blocks.all[index]) {
                Storage::Task => self.note_pointer(slot, pointer, index, source, Trust::Field),
                Storage::Counted | Storage::Value | Storage::Unknown => {
                    self.note_pointer(slot, pointer, index, source, Trust::Borrow)
                }
                Storage::Vec | Storage::Deque | Storage::Slice | Storage::Table => {}
            }
        });
    }

    /// Follows the pointers in those unused parts of containers that may be in use after all.
    fn follow_unclear_parts(&mut self) {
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

    /// Counts the pointers among the blocks that are not held.
    pub(super) fn count_references(&mut self) -> Option<()> {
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
    pub(super) fn surplus_references(&self, index: usize) -> Option<isize> {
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
    fn may_have_all_references(&self, index: usize) -> bool {
        self.storage(self.blocks.all[index]) == Storage::Counted
            && self.surplus_references(index) >= Some(0)
    }

    /// Whether all pointers that a counted block knows of come from blocks that are not held.
    fn has_all_references(&self, index: usize) -> bool {
        self.storage(self.blocks.all[index]) == Storage::Counted
            && self.surplus_references(index) == Some(0)
    }

    /// Sums the blocks by node, and hands all over.
    pub(super) fn publish(mut self) {
        for (index, block) in self.blocks.all.iter().enumerate() {
            let node = &mut self.tree.nodes[self.nodes[index] as usize];
            node.blocks += 1;
            node.bytes += block.size() as u64;
            node.shared_bytes +=
                if self.marks[index].has(Mark::IS_SHARED) { block.size() as u64 } else { 0 };
        }
        self.exchange.publish_results(&self.tree.nodes, &self.fillings.all);
    }
}
