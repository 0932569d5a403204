//! One thread's changes to one live heap. Runs in the allocator hook.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::Generation;
use stackspy_process::os::KeepErrno;
use stackspy_stacks::store::BucketId;

use super::block_table::Replaced;
use super::heap::{BlockCodes, FIRST_BUCKET_CODE, LiveHeap, NOTED, WAITING};
use super::lifetimes::{EXTRA_BYTES, Gap};
use super::shadow::ShortCell;
use super::stale_pointers;
use super::sums::LiveChange;
use super::thread_sums::ThreadSums;
use crate::sampling::{FRACTIONS, Weight};

pub(crate) struct HeapWriter {
    heap: Arc<LiveHeap>,
    sums: ThreadSums,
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
            sums: ThreadSums::default(),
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
            && self.sums.apply_quickly(heap, &LiveChange::allocation(bucket, Weight::exact(size)))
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
                .sums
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
            self.sums.apply(&self.heap, LiveChange::allocation(bucket, weight));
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
            self.sums.apply_locked(&self.heap, |shared| {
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
        self.sums.apply(&self.heap, LiveChange::free(bucket, weight, leaving.is_temporary()));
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
        self.sums.apply_locked(&self.heap, |shared| {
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
        let Self { heap, sums, .. } = self;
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
            sums.transfer(shared, moves);
        });
    }
}

impl Drop for HeapWriter {
    fn drop(&mut self) {
        // In a forked child, the locks may be held by threads that are not there.
        if self.generation.is_current() {
            self.sums.end(&self.heap);
        }
    }
}
