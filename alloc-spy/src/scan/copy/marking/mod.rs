//! Gives each block that can be reached one holder.

mod mark;
mod references;
mod unused_parts;

use std::ops::Range;

use stackspy_model::scan::HolderKind;
use stackspy_process::frozen_copy::MappedVec;
use stackspy_process::inline::prefetch;
use stackspy_report::Storage;

use self::mark::Mark;
pub(super) use self::mark::Trust;
use super::blocks::{ADDRESS_MASK, Block, Blocks};
use super::containers::{Container, Layouts, Usage, trailer_of_task};
use super::memory::{Memory, WORD, prefetch_item, word};
use super::tables::{Fillings, NodeId, Tree};
use crate::live::BlockTable;
use crate::scan::exchange::{Exchange, Origin};

/// A larger block of unknown type is taken for an array.
const LARGEST_STRUCTURE: usize = 4096;
/// Each word of a static is a root of its own, until the tree has this many nodes. Then neighbours share one.
const MOST_SINGLE_WORDS: usize = 8192;
const SHARED_ROOT_BYTES: usize = 4096;
/// The contents of a block that waits are loaded this many blocks early, and its entries twice as early.
const LOOKAHEAD: usize = 8;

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
        let (nodes, mut marks) = (MappedVec::zeros(count)?, MappedVec::with_capacity(count)?);
        nodes.use_huge_pages();
        marks.use_huge_pages();
        while marks.push(Mark::default()).is_some() {}
        Some(Self {
            blocks,
            memory,
            exchange,
            tree: Tree::new()?,
            nodes,
            table,
            layouts,
            marks,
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
    pub(super) fn follow(&mut self, mut range: Range<usize>, source: Source, trust: Trust) {
        let blocks = self.blocks;
        while let Some(piece) = blocks.next_piece(&mut range, |index| self.prefetch_mark(index)) {
            blocks.visit_pointers(piece, |slot, pointer, index| {
                let is_tagged = word(slot) != pointer;
                let trust = if is_tagged { Trust::Doubtful } else { trust };
                self.note_pointer(slot, pointer, index, source, trust);
            });
        }
    }

    #[inline(always)]
    fn prefetch_mark(&self, index: usize) {
        prefetch_item(&self.marks, index);
        prefetch_item(&self.nodes, index);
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
            self.marks[index] = self.marks[index].with_pointer(slot, trust, container.is_some());
            self.nodes[index] = self.node_of(source, slot);
            self.queues[trust as usize].0.push(index as u32);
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
            let [soon, later] =
                [LOOKAHEAD, 2 * LOOKAHEAD].map(|distance| queue.get(*next + distance).copied());
            *next += 1;
            // A long list then takes the memory of one entry.
            if *next == queue.len() {
                queue.clear();
                *next = 0;
            }
            if let (Some(soon), Some(later)) = (soon, later) {
                prefetch::<1>(self.blocks.all[soon as usize].start);
                prefetch_item(&self.blocks.all, later as usize);
                self.prefetch_mark(later as usize);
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
        self.note_filling(index, group, &container);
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
