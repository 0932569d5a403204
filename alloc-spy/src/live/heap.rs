//! What the threads of a live heap share, and how a report reads it.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use stackspy_process::inline::InlineAtomic;
use stackspy_process::single_writer::Pool;
use stackspy_stacks::store::BucketId;

use super::block_table::BlockTable;
use super::known_threads::KnownThreads;
use super::lifetimes::{ByLifetime, Lifetimes};
use super::sampled_blocks::SampledBlocks;
use super::shadow::ShadowMap;
use super::spin::Spin;
use super::sums::{LiveCounts, LiveSums, SumsTable};
use crate::sampling::Weight;

/// The code of a block whose bucket is in [`SharedSums::waiting`].
pub(super) const WAITING: u32 = 1;
/// The code of a block whose bucket is in the [`BlockTable`], or else among the [`Lifetimes`].
pub(super) const NOTED: u32 = 2;
/// Any other block's code is its bucket plus this.
pub(super) const FIRST_BUCKET_CODE: u32 = 3;

/// A code for each block, by its address; 0 for those of no concern.
pub(super) enum BlockCodes {
    All(ShadowMap),
    Sampled(SampledBlocks),
}

impl BlockCodes {
    /// Sets a block's code, and says whether there was memory for it.
    #[inline(always)]
    pub(super) fn set(&self, address: usize, code: u32) -> bool {
        match self {
            Self::All(map) => map.set(address, code),
            Self::Sampled(blocks) => {
                blocks.set(address, code);
                true
            }
        }
    }

    /// Returns the block's code, and forgets the block unless that is `kept`.
    #[inline(always)]
    pub(super) fn take_unless(&self, address: usize, kept: u32) -> u32 {
        match self {
            Self::All(map) => map.take_unless(address, kept),
            Self::Sampled(blocks) => blocks.take_unless(address, kept),
        }
    }
}

#[derive(Default)]
pub(super) struct SharedSums {
    /// All changes since there have been several threads. The changes of single buckets within a
    /// batch are not among them.
    pub(super) sums: LiveSums,
    /// The blocks that wait for a deferred runtime, and so are yet to change their bucket.
    pub(super) waiting: HashMap<usize, BucketId>,
    pub(super) batching_threads: i64,
    /// The bytes that the threads which work in batches may hold back together, now and at most so
    /// far.
    pub(super) allowance: i64,
    pub(super) highest_allowance: i64,
}

/// A number on a cache line of its own.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Published(pub(super) AtomicU64);

pub(crate) struct LiveHeap {
    pub(super) blocks: BlockCodes,
    /// For blocks of a tracked `malloc`, the size plus one, since `free` is not told it.
    sizes: ShadowMap,
    /// The sizes that are too large for that map, by address.
    huge_sizes: Spin<HashMap<usize, usize>>,
    pub(super) lifetimes: Lifetimes,
    /// Every block with its size, if the heap is scanned.
    pub(crate) table: Option<BlockTable>,
    pub(crate) threads: KnownThreads,
    pub(super) sample_every: Option<u64>,
    pub(super) may_batch: bool,
    /// How many threads have begun to change the heap.
    pub(super) writers: AtomicU64,
    /// The first thread's own sums. The pool has one table at most.
    pub(super) first: Pool<LiveSums>,
    /// The peak of the first thread's sums, once that thread has turned to the shared ones. It
    /// sizes the batches.
    pub(super) first_peak_bytes: AtomicU64,
    pub(super) shared: Spin<SharedSums>,
    /// The shared sums' number of peaks, for the threads that work in batches.
    pub(super) peaks: Published,
    pub(super) batches: Pool<SumsTable>,
    pub(super) unfollowed: AtomicU64,
}

/// A live heap at one time.
pub(crate) struct LiveSnapshot {
    /// The counts, by bucket.
    pub(crate) counts: Vec<LiveCounts>,
    /// How many bytes higher the true peak may be.
    pub(crate) peak_error: u64,
    /// The blocks that there was no memory to follow.
    pub(crate) unfollowed: u64,
}

impl LiveHeap {
    pub(crate) fn new(sample_every: Option<u64>, has_exact_peak: bool) -> Self {
        Self {
            blocks: match sample_every {
                None => BlockCodes::All(ShadowMap::default()),
                Some(_) => BlockCodes::Sampled(SampledBlocks::default()),
            },
            sizes: ShadowMap::default(),
            huge_sizes: Spin::default(),
            lifetimes: Lifetimes::default(),
            table: None,
            threads: KnownThreads::default(),
            sample_every,
            // A sampled heap needs no batches: samples are too rare to contend for the lock.
            may_batch: !has_exact_peak && sample_every.is_none(),
            writers: AtomicU64::new(0),
            first: Pool::default(),
            first_peak_bytes: AtomicU64::new(0),
            shared: Spin::default(),
            peaks: Published::default(),
            batches: Pool::default(),
            unfollowed: AtomicU64::new(0),
        }
    }

    /// An exact heap that can be scanned.
    pub(crate) fn for_scans(has_exact_peak: bool) -> Self {
        let mut heap = Self::new(None, has_exact_peak);
        heap.table = Some(BlockTable::default());
        heap
    }

    /// Tells scans of the calling thread.
    pub(super) fn note_this_thread(&self) {
        if self.table.is_some() {
            self.threads.add_current();
        }
    }

    /// The lifetimes of the blocks that have ended. Call this with the gate at `InHook`.
    pub(crate) fn lifetimes(&self) -> HashMap<BucketId, ByLifetime> {
        self.lifetimes.ended()
    }

    /// The size that has been kept for a block of a tracked `malloc`, unless it is huge.
    #[cfg(target_os = "linux")]
    pub(super) fn kept_size(&self, address: usize) -> Option<usize> {
        (self.sizes.get(address) as usize).checked_sub(1).filter(|&size| size < 1 << 30)
    }

    /// Whether only one thread has changed the heap. A thread that learns of another's blocks or
    /// frees also sees that thread counted, so a relaxed load is enough.
    #[inline(always)]
    pub(super) fn has_one_writer(&self) -> bool {
        self.writers.load_inline(Relaxed) == 1
    }

    pub(crate) fn is_sampled(&self) -> bool {
        self.sample_every.is_some()
    }

    /// The heap as it is now. Call this with the gate at `InHook`.
    pub(crate) fn snapshot(&self) -> LiveSnapshot {
        let (mut later, mut first) = (Vec::new(), Vec::new());
        let (peaks, later_peak, allowance) = self.shared.with(|shared| {
            let LiveSums { total, table } = &shared.sums;
            table.add_to(&mut later, total.peaks());
            (total.peaks(), total.peak_bytes(), shared.highest_allowance)
        });
        self.batches.read_each(|table| table.add_to(&mut later, peaks));
        let (mut first_bytes, mut first_peak) = (0, 0);
        self.first.read_each(|LiveSums { total, table }| {
            table.add_to(&mut first, total.peaks());
            (first_bytes, first_peak) = (total.bytes(), total.peak_bytes());
        });

        let peak_is_later = peaks > 0 && first_bytes + later_peak >= first_peak;
        first.resize(first.len().max(later.len()), LiveCounts::default());
        later.resize(first.len(), LiveCounts::default());
        let join = |(first, later): (LiveCounts, LiveCounts)| LiveCounts {
            live: at_least_zero(first.live.plus(later.live)),
            at_peak: at_least_zero(if peak_is_later {
                first.live.plus(later.at_peak)
            } else {
                first.at_peak
            }),
            temporary: first.temporary + later.temporary,
        };
        let mut counts: Vec<_> = first.into_iter().zip(later).map(join).collect();

        let live_bytes: u64 = counts.iter().map(|counts| counts.live.bytes).sum();
        let peak_bytes: u64 = counts.iter().map(|counts| counts.at_peak.bytes).sum();
        // Batches that are still held back may have made a new peak.
        if live_bytes > peak_bytes {
            counts.iter_mut().for_each(|counts| counts.at_peak = counts.live);
        }
        let highest_possible = (first_bytes + later_peak + allowance).max(0) as u64;
        let peak_error = match allowance {
            0 => 0,
            _ => highest_possible.saturating_sub(peak_bytes.max(live_bytes)),
        };
        LiveSnapshot { counts, peak_error, unfollowed: self.unfollowed.load(Relaxed) }
    }

    /// The bytes alive, but for what threads hold back in batches. It reads no bucket. Call this with
    /// the gate at `InHook`.
    pub(crate) fn bytes(&self) -> u64 {
        let mut bytes = self.shared.with(|shared| shared.sums.total.bytes());
        self.first.read_each(|sums| bytes += sums.total.bytes());
        bytes.max(0) as u64
    }

    /// The addresses of the memory that follows blocks. Call this with the gate at `InHook`.
    pub(crate) fn mappings(&self) -> Vec<Range<usize>> {
        let mut mappings = self.sizes.mappings();
        if let BlockCodes::All(map) = &self.blocks {
            mappings.extend(map.mappings());
        }
        mappings.extend(self.table.iter().flat_map(BlockTable::mappings));
        mappings
    }

    /// Gives back the memory that follows blocks. Call this with the gate at `InHook`.
    pub(crate) fn release_memory(&self) {
        self.sizes.release_memory();
        self.huge_sizes.with(HashMap::clear);
        self.lifetimes.release_memory();
        self.table.iter().for_each(BlockTable::release_memory);
        match &self.blocks {
            BlockCodes::All(map) => map.release_memory(),
            BlockCodes::Sampled(blocks) => blocks.clear(),
        }
    }
}

stackspy_process::if_malloc_can_be_tracked!({
    impl LiveHeap {
        /// The code of a block whose size is in `huge_sizes`.
        const HUGE: u32 = (1 << 31) - 1;

        /// Keeps the size of a block that has just been recorded.
        #[inline(always)]
        pub(crate) fn keep_size(&self, address: usize, size: usize) {
            if self.is_sampled() && !super::may_be_sampled(address) {
                return;
            }
            if size < Self::HUGE as usize - 1 {
                self.sizes.set(address, size as u32 + 1);
            } else {
                self.keep_huge_size(address, size);
            }
        }

        #[cold]
        fn keep_huge_size(&self, address: usize, size: usize) {
            self.huge_sizes.with(|sizes| sizes.insert(address, size));
            self.sizes.set(address, Self::HUGE);
        }

        #[inline(always)]
        pub(crate) fn take_size(&self, address: usize) -> Option<usize> {
            match self.sizes.take_unless(address, 0) {
                0 => None,
                Self::HUGE => self.take_huge_size(address),
                code => Some(code as usize - 1),
            }
        }

        #[cold]
        fn take_huge_size(&self, address: usize) -> Option<usize> {
            self.huge_sizes.with(|sizes| sizes.remove(&address))
        }
    }
});

impl Drop for LiveHeap {
    fn drop(&mut self) {
        if let BlockCodes::Sampled(blocks) = &self.blocks {
            blocks.clear();
        }
    }
}

/// A weight, with 0 in the place of a negative number. Tables are read one after another, so a
/// running thread's free may be seen without its allocation.
fn at_least_zero(Weight { count, bytes }: Weight) -> Weight {
    Weight { count: (count as i64).max(0) as u64, bytes: (bytes as i64).max(0) as u64 }
}
