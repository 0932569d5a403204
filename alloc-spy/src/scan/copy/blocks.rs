//! The heap's blocks in the order of their addresses, with an index that finds the one around an address.

use std::ops::Range;

use stackspy_process::frozen_copy::MappedVec;
use stackspy_stacks::store::BucketId;

use super::memory::{Memory, PAGE, WORD, prefetch_item, word};
use crate::live::BlockTable;

/// Blocks that start further apart than this lie in different runs.
const LARGEST_GAP: usize = 16 << 20;
/// A run has a slot of the index for about this many blocks.
const BLOCKS_IN_SLOT: usize = 4;
/// Some programs keep a tag in the bits of a pointer above these.
pub(super) const ADDRESS_MASK: usize =
    if cfg!(target_arch = "x86_64") { (1 << 47) - 1 } else { (1 << 48) - 1 };
const BUCKET_BITS: u32 = 24;
/// The most bytes whose targets are loaded together.
const PREFETCHED_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) start: usize,
    size_and_bucket: u64,
}

impl Block {
    #[inline(always)]
    pub(super) fn size(self) -> usize {
        (self.size_and_bucket >> BUCKET_BITS) as usize
    }

    #[inline(always)]
    pub(super) fn end(self) -> usize {
        self.start + self.size()
    }

    #[inline(always)]
    pub(super) fn bucket(self) -> BucketId {
        BucketId(self.size_and_bucket as u32 & ((1 << BUCKET_BITS) - 1))
    }
}

/// Blocks that lie near each other. Its slots divide their addresses evenly.
#[derive(Clone, Copy)]
struct Run {
    start: usize,
    shift: u32,
    first_slot: usize,
    last_slot: usize,
}

pub(super) struct Blocks {
    pub(super) all: MappedVec<Block>,
    runs: MappedVec<Run>,
    /// For each slot, the first block that starts in it or later. One more slot ends each run.
    slots: MappedVec<u32>,
    /// All blocks lie in this range.
    lowest: usize,
    span: usize,
}

impl Blocks {
    pub(super) fn of(table: &BlockTable, memory: &Memory) -> Option<Self> {
        // Threads may have been between entering a block and counting it.
        const UNCOUNTED: usize = 1 << 16;
        let mut all =
            MappedVec::with_capacity(u32::try_from(table.count()).ok()? as usize + UNCOUNTED)?;
        all.use_huge_pages();
        let (mut is_whole, mut readable) = (true, 0..0);
        table.visit(&mut |address| memory.is_touched(address), |start, bucket, size| {
            // A mapping may have been left out of the copy.
            if !readable.contains(&start) && memory.is_readable(start) {
                readable = start..(start + 1).next_multiple_of(PAGE);
            }
            let size_and_bucket = (size as u64) << BUCKET_BITS | u64::from(bucket.0);
            is_whole &=
                !readable.contains(&start) || all.push(Block { start, size_and_bucket }).is_some();
        });
        let are_near = |low: &Block, high: &Block| high.start - low.start <= LARGEST_GAP;
        let count = is_whole.then(|| all.chunk_by(are_near).count())?;
        let mut runs = MappedVec::with_capacity(count)?;
        let mut slots = MappedVec::with_capacity(all.len() / BLOCKS_IN_SLOT + 3 * count)?;
        slots.use_huge_pages();
        let mut index = 0;
        for blocks in all.chunk_by(are_near) {
            let (start, first_slot) = (blocks[0].start, slots.len());
            let span = blocks[blocks.len() - 1].start - start;
            let shift =
                (span / (blocks.len() / BLOCKS_IN_SLOT + 1) + 1).next_power_of_two().ilog2();
            for block in blocks {
                while slots.len() <= first_slot + ((block.start - start) >> shift) {
                    slots.push(index)?;
                }
                index += 1;
            }
            runs.push(Run { start, shift, first_slot, last_slot: slots.push(index)? - 1 })?;
        }
        let lowest = all.first().map_or(0, |first| first.start);
        let span = all.last().map_or(0, |last| last.end() + 1 - lowest);
        Some(Self { all, runs, slots, lowest, span })
    }

    /// The slot of an address; `None` if it lies below all blocks.
    #[inline]
    fn slot_of(&self, address: usize) -> Option<usize> {
        let run = self.runs[..self.runs.partition_point(|run| run.start <= address)].last()?;
        Some(run.last_slot.min(run.first_slot + ((address - run.start) >> run.shift)))
    }

    /// How many blocks start at an address or below it.
    #[inline]
    fn count_up_to(&self, address: usize) -> usize {
        let Some(slot) = self.slot_of(address) else { return 0 };
        let (first, end) = (self.slots[slot] as usize, self.slots[slot + 1] as usize);
        first + self.all[first..end].partition_point(|block| block.start <= address)
    }

    /// Takes the next piece off a range. If more follow, it starts to load what it takes to find the
    /// piece's targets, so that the misses of the cache overlap, and passes blocks near them to `also`.
    #[inline]
    pub(super) fn next_piece(
        &self,
        range: &mut Range<usize>,
        also: impl FnMut(usize),
    ) -> Option<Range<usize>> {
        let start = range.start.next_multiple_of(WORD);
        let piece = start..range.end.min(start + PREFETCHED_BYTES);
        range.start = piece.end;
        if piece.end < range.end {
            self.prefetch_targets(piece.clone(), also);
        }
        (!piece.is_empty()).then_some(piece)
    }

    #[inline(never)]
    fn prefetch_targets(&self, words: Range<usize>, mut also: impl FnMut(usize)) {
        let (mut slots, mut count) = ([0; PREFETCHED_BYTES / WORD], 0);
        for address in words.step_by(WORD) {
            let pointer = word(address) & ADDRESS_MASK;
            if pointer.wrapping_sub(self.lowest) < self.span
                && let Some(slot) = self.slot_of(pointer)
            {
                prefetch_item(&self.slots, slot);
                slots[count] = slot;
                count += 1;
            }
        }
        for &slot in &slots[..count] {
            let (first, end) = (self.slots[slot] as usize, self.slots[slot + 1] as usize);
            for index in [first, end.saturating_sub(1)] {
                prefetch_item(&self.all, index);
                also(index);
            }
        }
    }

    /// The index of the block that an address points into.
    #[inline]
    pub(super) fn find(&self, address: usize) -> Option<usize> {
        let index = self.count_up_to(address).checked_sub(1)?;
        let block = self.all[index];
        (address - block.start < block.size().max(1)).then_some(index)
    }

    /// Passes each pointer in a range of memory to `visit`: its address, its value, and the index of its block.
    #[inline]
    pub(super) fn visit_pointers(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(usize, usize, usize),
    ) {
        // The loop is plain, since iterators are calls when unoptimised.
        let mut slot = (range.start + WORD - 1) & !(WORD - 1);
        while slot + WORD <= range.end {
            let pointer = word(slot) & ADDRESS_MASK;
            if pointer.wrapping_sub(self.lowest) < self.span
                && let Some(index) = self.find(pointer)
            {
                visit(slot, pointer, index);
            }
            slot += WORD;
        }
    }

    /// Passes the index of each block that any word of a block points into, and whether to its start.
    pub(super) fn visit_targets(
        &self,
        block: Block,
        memory: &Memory,
        mut visit: impl FnMut(usize, bool),
    ) {
        memory.visit_block(block.start..block.end(), |mut part| {
            while let Some(piece) = self.next_piece(&mut part, |_| ()) {
                self.visit_pointers(piece, |_, pointer, index| {
                    visit(index, pointer == self.all[index].start)
                });
            }
        });
    }

    /// The addresses of the blocks, from the one around an address on.
    pub(super) fn from(&self, address: usize) -> impl Iterator<Item = Range<usize>> {
        self.all[self.count_up_to(address).saturating_sub(1)..]
            .iter()
            .map(|block| block.start..block.end())
    }
}
