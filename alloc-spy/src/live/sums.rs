//! What each bucket has alive, now and at the peak. Runs in the allocator hook.
//!
//! A thread may free what another has allocated, so the numbers of one table wrap below zero.
//! Only the sums over all tables are amounts.

use stackspy_process::os::KeepErrno;
use stackspy_process::single_writer::Counter;
use stackspy_stacks::store::BucketId;

use crate::sampling::Weight;

/// One allocation or free.
#[derive(Clone, Copy)]
pub(super) struct LiveChange {
    pub(super) bucket: BucketId,
    blocks: u64,
    bytes: u64,
    temporary: u64,
}

impl LiveChange {
    #[inline(always)]
    pub(super) fn allocation(bucket: BucketId, weight: Weight) -> Self {
        Self { bucket, blocks: weight.count, bytes: weight.bytes, temporary: 0 }
    }

    #[inline(always)]
    pub(super) fn free(bucket: BucketId, weight: Weight, is_temporary: bool) -> Self {
        Self {
            bucket,
            blocks: weight.count.wrapping_neg(),
            bytes: weight.bytes.wrapping_neg(),
            temporary: weight.count * is_temporary as u64,
        }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> i64 {
        self.bytes as i64
    }
}

#[derive(Default)]
pub(super) struct BucketSums {
    blocks: Counter,
    bytes: Counter,
    temporary: Counter,
    /// [`Total::peaks`] when the bucket last changed.
    changed_after: Counter,
    /// What was alive at the peak, if the bucket has changed since then.
    blocks_at_peak: Counter,
    bytes_at_peak: Counter,
}

impl BucketSums {
    #[inline(always)]
    pub(super) fn apply(&self, change: &LiveChange, peaks: u64) {
        self.note_peak(peaks);
        self.blocks.add(change.blocks);
        self.bytes.add(change.bytes);
        self.temporary.add(change.temporary);
    }

    /// Keeps what the bucket had at the latest peak. Copying every bucket at each new peak would be
    /// slow, so each does it on its next change.
    #[inline(always)]
    fn note_peak(&self, peaks: u64) {
        if self.changed_after.get() != peaks {
            self.changed_after.set(peaks);
            self.blocks_at_peak.set(self.blocks.get());
            self.bytes_at_peak.set(self.bytes.get());
        }
    }

    fn read(&self, peaks: u64) -> LiveCounts {
        let weight =
            |count: &Counter, bytes: &Counter| Weight { count: count.get(), bytes: bytes.get() };
        let live = weight(&self.blocks, &self.bytes);
        // While threads report in batches, one may have seen a later peak than the reader.
        let has_changed = self.changed_after.get() >= peaks;
        let at_peak =
            if has_changed { weight(&self.blocks_at_peak, &self.bytes_at_peak) } else { live };
        LiveCounts { live, at_peak, temporary: self.temporary.get() }
    }
}

/// The numbers of a bucket, as a report reads them.
#[derive(Clone, Copy, Default)]
pub(crate) struct LiveCounts {
    pub(crate) live: Weight,
    pub(crate) at_peak: Weight,
    pub(crate) temporary: u64,
}

/// The buckets in a page of sums. Pages are small, because a thread may touch few of the buckets.
const PAGE: usize = 32;

/// The sums of each bucket that has changed.
#[derive(Default)]
pub(super) struct SumsTable(Box<[Option<Box<[BucketSums; PAGE]>>]>);

impl SumsTable {
    #[inline(always)]
    pub(super) fn get(&self, bucket: BucketId) -> Option<&BucketSums> {
        let page = bucket.0 as usize / PAGE;
        if page < self.0.len()
            && let Some(page) = &self.0[page]
        {
            return Some(&page[bucket.0 as usize % PAGE]);
        }
        None
    }

    pub(super) fn get_or_insert(&mut self, bucket: BucketId) -> &BucketSums {
        let page = bucket.0 as usize / PAGE;
        if self.get(bucket).is_none() {
            let _errno = KeepErrno::now();
            if page >= self.0.len() {
                let mut pages = std::mem::take(&mut self.0).into_vec();
                pages.resize_with((page + 1).next_power_of_two(), || None);
                self.0 = pages.into();
            }
            self.0[page] = Some(Box::default());
        }
        &self.0[page].get_or_insert_default()[bucket.0 as usize % PAGE]
    }

    /// Moves all that one bucket has to another.
    pub(super) fn transfer(&mut self, from: BucketId, to: BucketId, peaks: u64) {
        if self.get(from).is_none() {
            return;
        }
        self.get_or_insert(to);
        let Some((from, to)) = self.get(from).zip(self.get(to)) else { return };
        from.note_peak(peaks);
        to.note_peak(peaks);
        from.blocks.move_to(&to.blocks);
        from.bytes.move_to(&to.bytes);
        from.temporary.move_to(&to.temporary);
        from.blocks_at_peak.move_to(&to.blocks_at_peak);
        from.bytes_at_peak.move_to(&to.bytes_at_peak);
    }

    /// Adds the table to `counts`, which is indexed by bucket.
    pub(super) fn add_to(&self, counts: &mut Vec<LiveCounts>, peaks: u64) {
        for (number, page) in self.0.iter().enumerate() {
            let Some(page) = page else { continue };
            counts.resize(counts.len().max((number + 1) * PAGE), LiveCounts::default());
            for (sum, bucket) in counts[number * PAGE..].iter_mut().zip(&**page) {
                let more = bucket.read(peaks);
                sum.live = sum.live.plus(more.live);
                sum.at_peak = sum.at_peak.plus(more.at_peak);
                sum.temporary += more.temporary;
            }
        }
    }
}

/// The bytes of all buckets over one sequence of changes, starting from 0.
#[derive(Default)]
pub(super) struct Total {
    bytes: Counter,
    peak_bytes: Counter,
    peaks: Counter,
}

impl Total {
    #[inline(always)]
    pub(super) fn add(&self, bytes: i64) {
        let total = self.bytes().wrapping_add(bytes);
        self.bytes.set(total as u64);
        if bytes > 0 && total >= self.peak_bytes() {
            self.peak_bytes.set(total as u64);
            self.peaks.add(1);
        }
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> i64 {
        self.bytes.get() as i64
    }

    #[inline(always)]
    pub(super) fn peak_bytes(&self) -> i64 {
        self.peak_bytes.get() as i64
    }

    /// How often the peak was reached or raised.
    #[inline(always)]
    pub(super) fn peaks(&self) -> u64 {
        self.peaks.get()
    }
}

/// One sequence of changes, summed by bucket and in all.
#[derive(Default)]
pub(super) struct LiveSums {
    pub(super) total: Total,
    pub(super) table: SumsTable,
}

impl LiveSums {
    pub(super) fn apply(&mut self, change: &LiveChange) {
        self.table.get_or_insert(change.bucket).apply(change, self.total.peaks());
        self.total.add(change.bytes());
    }

    pub(super) fn transfer(&mut self, from: BucketId, to: BucketId) {
        self.table.transfer(from, to, self.total.peaks());
    }
}
