//! One thread's changes to one live heap. Runs in the allocator hook.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::Generation;
use stackspy_process::inline::{Cell, InlineAtomic};
use stackspy_process::os::KeepErrno;
use stackspy_process::single_writer::Lease;
use stackspy_stacks::store::BucketId;

use super::block_table::Replaced;
use super::heap::{BlockCodes, FIRST_BUCKET_CODE, LiveHeap, NOTED, SharedSums, WAITING};
use super::lifetimes::{EXTRA_BYTES, Gap};
use super::shadow::ShortCell;
use super::stale_pointers;
use super::sums::{LiveChange, LiveSums, SumsTable};
use crate::sampling::{FRACTIONS, Weight};

/// A thread takes the lock for this many changes before it turns to batches. So tests and small
/// programs keep an exact peak.
const CHANGES_BEFORE_BATCHES: u32 = 10_000;
/// A thread may hold back its share of this fraction of the peak, or else the least batch.
const BATCHES_IN_PEAK: i64 = 64;
const LEAST_BATCH_BYTES: i64 = 4 << 10;

struct Batch {
    table: Lease<SumsTable>,
    /// The bytes that the shared total lacks, and how far from 0 they may get.
    held_back: Cell<i64>,
    allowance: i64,
}

pub(crate) struct HeapWriter {
    heap: Arc<LiveHeap>,
    /// The thread's own sums, if it was the first thread to write.
    first: Option<Lease<LiveSums>>,
    batch: Option<Batch>,
    locked_changes: u32,
    /// The bytes that may be allocated before a block is noted. In a heap that is scanned, every block is.
    until_noted: u64,
    /// In a heap that is scanned, the bytes that may be allocated before a block is timed.
    until_timed: u64,
    gap: Gap,
    /// The block that was last taken out for a resize.
    resizing: Option<Resizing>,
    generation: Generation,
}

/// A block that the allocator has just returned.
#[derive(Clone, Copy)]
pub(crate) struct NewBlock {
    pub(crate) address: usize,
    pub(crate) size: usize,
    pub(crate) is_resized: bool,
}

#[derive(Clone, Copy)]
struct Block {
    bucket: BucketId,
    is_waiting: bool,
}

#[derive(Clone, Copy)]
struct Resizing {
    address: usize,
    size: usize,
    block: Block,
}

/// Why a block leaves the heap.
#[derive(Clone, Copy)]
enum Leaving {
    Free { is_temporary: bool },
    Resize,
}

impl Leaving {
    #[inline(always)]
    fn is_temporary(self) -> bool {
        matches!(self, Self::Free { is_temporary: true })
    }
}

impl HeapWriter {
    pub(crate) fn new(heap: Arc<LiveHeap>) -> Self {
        heap.note_this_thread();
        let mut writer = Self {
            heap,
            first: None,
            batch: None,
            locked_changes: 0,
            until_noted: 0,
            until_timed: 0,
            gap: Gap::default(),
            resizing: None,
            generation: Generation::current(),
        };
        writer.heap.lifetimes.draw(&mut writer.gap);
        writer.enter_gap();
        writer
    }

    fn enter_gap(&mut self) {
        match self.heap.table {
            Some(_) => self.until_timed = self.gap.bytes,
            None => self.until_noted = self.gap.bytes,
        }
    }

    pub(crate) fn heap(&self) -> &Arc<LiveHeap> {
        &self.heap
    }

    /// Counts a new block if that takes no lock and no memory, as it mostly does in an exact heap.
    /// Says whether it did.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn allocate_quickly(
        &mut self,
        address: usize,
        size: usize,
        bucket: BucketId,
    ) -> bool {
        let (heap, code) = (&*self.heap, bucket.0 + FIRST_BUCKET_CODE);
        let measure = size as u64 + EXTRA_BYTES;
        if measure <= self.until_noted
            && code < ShortCell::END
            && let BlockCodes::All(map) = &heap.blocks
            && let Some(cell) = map.short_cell(address)
            && self.apply_quickly(heap, &LiveChange::allocation(bucket, Weight::exact(size)))
        {
            cell.set(code);
            self.until_noted -= measure;
            return true;
        }
        false
    }

    /// Like [`allocate_quickly`](Self::allocate_quickly), for a block that is freed.
    #[inline(always)]
    pub(crate) fn free_quickly(&self, address: usize, size: usize, is_temporary: bool) -> bool {
        let heap = &*self.heap;
        if let BlockCodes::All(map) = &heap.blocks
            && let Some(cell) = map.short_cell(address)
            && let code @ FIRST_BUCKET_CODE..ShortCell::END = cell.get()
            && let bucket = BucketId(code - FIRST_BUCKET_CODE)
            && self
                .apply_quickly(heap, &LiveChange::free(bucket, Weight::exact(size), is_temporary))
        {
            cell.set(0);
            return true;
        }
        false
    }

    /// Counts a new block. The program must not have got it yet, unless it has been resized.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, block: NewBlock, bucket: BucketId, weight: Weight) {
        if !self.allocate_quickly(block.address, block.size, bucket) {
            self.allocate_slowly(block, bucket, weight);
        }
    }

    #[inline(never)]
    fn allocate_slowly(&mut self, block: NewBlock, bucket: BucketId, weight: Weight) {
        let measure = weight.bytes.wrapping_add(EXTRA_BYTES);
        let mut code = bucket.0 + FIRST_BUCKET_CODE;
        if measure > self.until_noted {
            code = self.note(block.address, block.size, block.is_resized, bucket);
        } else {
            self.until_noted -= measure;
        }
        if self.heap.blocks.set(block.address, code) {
            self.apply(LiveChange::allocation(bucket, weight));
        } else {
            self.heap.unfollowed.fetch_add(1, Relaxed);
        }
    }

    /// Enters a block into the heap's table, begins to time it, or both. Returns its code.
    #[cold]
    #[inline(never)]
    fn note(&mut self, address: usize, size: usize, is_resized: bool, bucket: BucketId) -> u32 {
        let _errno = KeepErrno::now();
        if !self.enter_into_table(NewBlock { address, size, is_resized }, bucket) {
            return bucket.0 + FIRST_BUCKET_CODE;
        }
        let mut weight = Weight::of(size, self.heap.sample_every);
        if !self.heap.is_sampled() {
            weight.count = FRACTIONS;
        }
        match self.until_timed.checked_sub(weight.bytes + EXTRA_BYTES) {
            Some(left) => self.until_timed = left,
            None => {
                self.heap.lifetimes.begin(address, size, bucket, weight, &mut self.gap);
                self.enter_gap();
            }
        }
        NOTED
    }

    /// Says false only if the heap has a table, and no memory for the block in it.
    fn enter_into_table(
        &mut self,
        NewBlock { address, size, is_resized }: NewBlock,
        bucket: BucketId,
    ) -> bool {
        let Some(table) = &self.heap.table else { return true };
        if !is_resized {
            // SAFETY: The program has not got the block yet.
            unsafe { stale_pointers::clear_new(address, size) };
        }
        let old = self.resizing.take().filter(|_| is_resized);
        let old = old.map(|old| Replaced { size: old.size, has_moved: old.address != address });
        table.insert(address, size, bucket, old)
    }

    /// Counts a new block that [`resolve`](Self::resolve) will move to another bucket.
    pub(crate) fn allocate_waiting(&mut self, block: NewBlock, bucket: BucketId, weight: Weight) {
        let _errno = KeepErrno::now();
        if self.enter_into_table(block, bucket) && self.heap.blocks.set(block.address, WAITING) {
            self.apply_locked(|shared| {
                shared.waiting.insert(block.address, bucket);
                Some(LiveChange::allocation(bucket, weight))
            });
        } else {
            self.heap.unfollowed.fetch_add(1, Relaxed);
        }
    }

    /// Counts a block as gone, if the heap has it.
    #[inline]
    pub(crate) fn free(&mut self, address: usize, size: usize, is_temporary: bool) {
        self.take_out(address, size, Leaving::Free { is_temporary });
    }

    /// Counts a block as gone before it is resized, and keeps what is needed to undo that.
    pub(crate) fn begin_resize(&mut self, address: usize, size: usize) {
        self.resizing = self.take_out(address, size, Leaving::Resize).map(|block| Resizing {
            address,
            size,
            block,
        });
    }

    /// Puts the block back, since the resize has failed.
    pub(crate) fn undo_resize(&mut self, address: usize, size: usize) {
        let weight = Weight::of(size, self.heap.sample_every);
        let again = NewBlock { address, size, is_resized: true };
        match self.resizing.take_if(|old| old.address == address).map(|old| old.block) {
            Some(block) if block.is_waiting => self.allocate_waiting(again, block.bucket, weight),
            Some(block) => self.allocate(again, block.bucket, weight),
            None => {}
        }
    }

    #[inline(always)]
    fn take_out(&mut self, address: usize, size: usize, leaving: Leaving) -> Option<Block> {
        match self.heap.blocks.take_unless(address, WAITING) {
            code @ FIRST_BUCKET_CODE.. => {
                Some(self.count_gone(BucketId(code - FIRST_BUCKET_CODE), size, leaving))
            }
            0 => None,
            WAITING => self.take_out_waiting(address, size, leaving),
            _ => self.take_out_noted(address, size, leaving),
        }
    }

    #[inline(always)]
    fn count_gone(&mut self, bucket: BucketId, size: usize, leaving: Leaving) -> Block {
        let weight = Weight::of(size, self.heap.sample_every);
        self.apply(LiveChange::free(bucket, weight, leaving.is_temporary()));
        Block { bucket, is_waiting: false }
    }

    #[cold]
    #[inline(never)]
    fn take_out_noted(&mut self, address: usize, size: usize, leaving: Leaving) -> Option<Block> {
        let _errno = KeepErrno::now();
        let timed = self.heap.lifetimes.end(address);
        let bucket = self.take_out_of_table(address, size, leaving).or(timed)?;
        Some(self.count_gone(bucket, size, leaving))
    }

    fn take_out_of_table(&self, address: usize, size: usize, leaving: Leaving) -> Option<BucketId> {
        let table = self.heap.table.as_ref()?;
        match leaving {
            Leaving::Free { .. } => table.free(address, size),
            Leaving::Resize => table.begin_resize(address, size),
        }
    }

    /// Takes out a block that waits for a guest's stack. This needs the lock, since the block's own
    /// thread may be moving it to another bucket.
    #[cold]
    #[inline(never)]
    fn take_out_waiting(&mut self, address: usize, size: usize, leaving: Leaving) -> Option<Block> {
        let (_errno, mut block) = (KeepErrno::now(), None);
        let weight = Weight::of(size, self.heap.sample_every);
        self.apply_locked(|shared| {
            let bucket = shared.waiting.remove(&address)?;
            block = Some(Block { bucket, is_waiting: true });
            Some(LiveChange::free(bucket, weight, leaving.is_temporary()))
        });
        // If the block has been moved meanwhile, its code is no longer `WAITING`.
        match self.heap.blocks.take_unless(address, 0) {
            code @ FIRST_BUCKET_CODE.. => {
                Some(self.count_gone(BucketId(code - FIRST_BUCKET_CODE), size, leaving))
            }
            NOTED => self.take_out_noted(address, size, leaving),
            _ => {
                self.take_out_of_table(address, size, leaving);
                block
            }
        }
    }

    /// Moves all that the first bucket of each pair has to the second. `addresses` has the
    /// addresses of their blocks, and perhaps others.
    pub(crate) fn resolve(&mut self, moves: &mut [(BucketId, BucketId)], addresses: &[usize]) {
        moves.sort_unstable();
        let Self { heap, first, .. } = self;
        heap.shared.with(|shared| {
            for address in addresses {
                if let Some(from) = shared.waiting.get(address)
                    && let Ok(at) = moves.binary_search_by_key(from, |&(from, _)| from)
                {
                    shared.waiting.remove(address);
                    let bucket = moves[at].1;
                    heap.table.iter().for_each(|table| table.move_to(*address, bucket));
                    let code =
                        if heap.table.is_some() { NOTED } else { bucket.0 + FIRST_BUCKET_CODE };
                    heap.blocks.set(*address, code);
                }
            }
            moves.iter().for_each(|&(from, to)| shared.sums.transfer(from, to));
            if let Some(first) = first {
                first.restructure(|sums| {
                    moves.iter().for_each(|&(from, to)| sums.transfer(from, to))
                });
            }
        });
    }

    /// Applies a change to the thread's own sums, if that needs no lock. Says whether it did.
    #[inline(always)]
    fn apply_quickly(&self, heap: &LiveHeap, change: &LiveChange) -> bool {
        if let Some(batch) = &self.batch {
            let held_back = batch.held_back.get() + change.bytes();
            if held_back <= batch.allowance
                && held_back >= -batch.allowance
                && let Some(sums) = batch.table.get().get(change.bucket)
            {
                sums.apply(change, heap.peaks.0.load_inline(Relaxed));
                batch.held_back.set(held_back);
                return true;
            }
        } else if let Some(first) = &self.first
            && heap.has_one_writer()
        {
            let LiveSums { total, table } = first.get();
            if let Some(sums) = table.get(change.bucket) {
                sums.apply(change, total.peaks());
                total.add(change.bytes());
                return true;
            }
        }
        false
    }

    fn apply(&mut self, change: LiveChange) {
        if self.apply_quickly(&self.heap, &change) {
            return;
        }
        if self.heap.may_batch && self.locked_changes >= CHANGES_BEFORE_BATCHES {
            let _errno = KeepErrno::now();
            self.batch.get_or_insert_with(|| Batch::new(&self.heap)).apply(&change, &self.heap);
        } else {
            self.apply_locked(|_| Some(change));
        }
    }

    /// Applies the change that `make` finds under the lock.
    #[inline]
    fn apply_locked(&mut self, make: impl FnOnce(&mut SharedSums) -> Option<LiveChange>) {
        if self.first.is_none() && self.locked_changes == 0 {
            self.join();
        }
        let Self { heap, first, locked_changes, .. } = self;
        heap.shared.with(|shared| {
            let Some(change) = make(shared) else { return };
            match first {
                Some(first) if heap.has_one_writer() => {
                    first.restructure(|sums| sums.apply(&change));
                }
                _ => {
                    if let Some(first) = first.as_ref().filter(|_| *locked_changes == 0) {
                        heap.first_peak_bytes
                            .store_inline(first.get().total.peak_bytes() as u64, Relaxed);
                    }
                    *locked_changes = locked_changes.saturating_add(1);
                    shared.sums.apply(&change);
                    publish_peaks(heap, shared);
                }
            }
        });
    }

    #[cold]
    fn join(&mut self) {
        let _errno = KeepErrno::now();
        if self.heap.writers.fetch_add(1, Relaxed) == 0 {
            self.first = Some(self.heap.first.lease(|_| LiveSums::default()));
        }
    }
}

impl Drop for HeapWriter {
    fn drop(&mut self) {
        // In a forked child, the locks may be held by threads that are not there.
        if let Some(batch) = self.batch.take().filter(|_| self.generation.is_current()) {
            batch.end(&self.heap);
        }
    }
}

/// Publishes the number of peaks. It writes only on a change, so that the line stays in every
/// thread's cache.
fn publish_peaks(heap: &LiveHeap, shared: &SharedSums) {
    let peaks = shared.sums.total.peaks();
    if heap.peaks.0.load_inline(Relaxed) != peaks {
        heap.peaks.0.store_inline(peaks, Relaxed);
    }
}

impl Batch {
    fn new(heap: &LiveHeap) -> Self {
        heap.shared.with(|shared| shared.batching_threads += 1);
        Self {
            table: heap.batches.lease(|_| SumsTable::default()),
            held_back: Cell::new(0),
            allowance: 0,
        }
    }

    /// Applies a change whose bucket may be new to the thread, and reports the batch if it is full.
    fn apply(&mut self, change: &LiveChange, heap: &LiveHeap) {
        let peaks = heap.peaks.0.load_inline(Relaxed);
        match self.table.get().get(change.bucket) {
            Some(sums) => sums.apply(change, peaks),
            None => self
                .table
                .restructure(|table| table.get_or_insert(change.bucket).apply(change, peaks)),
        }
        self.held_back.set(self.held_back.get() + change.bytes());
        if self.held_back.get().abs() > self.allowance {
            self.report(heap);
        }
    }

    #[cold]
    #[inline(never)]
    fn report(&mut self, heap: &LiveHeap) {
        heap.shared.with(|shared| {
            shared.sums.total.add(self.held_back.replace(0));
            publish_peaks(heap, shared);
            let first_peak = heap.first_peak_bytes.load_inline(Relaxed) as i64;
            let peak = shared.sums.total.peak_bytes().max(first_peak);
            let allowance =
                (peak / BATCHES_IN_PEAK / shared.batching_threads).max(LEAST_BATCH_BYTES);
            shared.allowance += allowance - self.allowance;
            shared.highest_allowance = shared.highest_allowance.max(shared.allowance);
            self.allowance = allowance;
        });
    }

    fn end(mut self, heap: &LiveHeap) {
        self.report(heap);
        heap.shared.with(|shared| {
            shared.batching_threads -= 1;
            shared.allowance -= self.allowance;
        });
        heap.batches.give_back(self.table);
    }
}
