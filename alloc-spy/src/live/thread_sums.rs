//! Where one thread's changes to a live heap are summed. Runs in the allocator hook.
//!
//! A heap's only thread has sums of its own. From the second thread on, all take a lock, and busy ones
//! then turn to batches.

use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::inline::{Cell, InlineAtomic};
use stackspy_process::os::KeepErrno;
use stackspy_process::single_writer::Lease;
use stackspy_stacks::store::BucketId;

use super::heap::{LiveHeap, SharedSums};
use super::sums::{LiveChange, LiveSums, SumsTable};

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

/// Every method must be given the same heap.
#[derive(Default)]
pub(super) struct ThreadSums {
    /// The thread's own sums, if it was the first thread to write.
    first: Option<Lease<LiveSums>>,
    batch: Option<Batch>,
    locked_changes: u32,
}

impl ThreadSums {
    /// Moves all that the first bucket of each pair has to the second.
    pub(super) fn transfer(&mut self, shared: &mut SharedSums, moves: &[(BucketId, BucketId)]) {
        moves.iter().for_each(|&(from, to)| shared.sums.transfer(from, to));
        if let Some(first) = &mut self.first {
            first.restructure(|sums| moves.iter().for_each(|&(from, to)| sums.transfer(from, to)));
        }
    }

    /// Reports what the thread has held back.
    pub(super) fn end(&mut self, heap: &LiveHeap) {
        if let Some(batch) = self.batch.take() {
            batch.end(heap);
        }
    }

    /// Applies a change to the thread's own sums, if that needs no lock. Says whether it did.
    #[inline(always)]
    pub(super) fn apply_quickly(&self, heap: &LiveHeap, change: &LiveChange) -> bool {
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

    pub(super) fn apply(&mut self, heap: &LiveHeap, change: LiveChange) {
        if self.apply_quickly(heap, &change) {
            return;
        }
        if heap.may_batch && self.locked_changes >= CHANGES_BEFORE_BATCHES {
            let _errno = KeepErrno::now();
            self.batch.get_or_insert_with(|| Batch::new(heap)).apply(&change, heap);
        } else {
            self.apply_locked(heap, |_| Some(change));
        }
    }

    /// Applies the change that `make` finds under the lock.
    #[inline]
    pub(super) fn apply_locked(
        &mut self,
        heap: &LiveHeap,
        make: impl FnOnce(&mut SharedSums) -> Option<LiveChange>,
    ) {
        if self.first.is_none() && self.locked_changes == 0 {
            self.join(heap);
        }
        let Self { first, locked_changes, .. } = self;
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
    fn join(&mut self, heap: &LiveHeap) {
        let _errno = KeepErrno::now();
        if heap.writers.fetch_add(1, Relaxed) == 0 {
            self.first = Some(heap.first.lease(|_| LiveSums::default()));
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
