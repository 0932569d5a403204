//! Times a sample of a live heap's blocks. Runs in the allocator hook.
//!
//! Sample points fall at random on the stream of allocated bytes, as in sampled mode. They are dense at
//! first, so that a small program's blocks are all timed, and then thin out.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use hashbrown::HashMap;
use stackspy_model::Metric;
use stackspy_model::internals::MetricInternals;
use stackspy_stacks::store::BucketId;

use super::spin::Spin;
use crate::sampling::{FRACTIONS, SampleGaps, Weight};

/// Each block counts as this much larger, so that small ones are timed often enough.
pub(super) const EXTRA_BYTES: u64 = 256;
/// The mean gap is this part of all bytes so far, up to [`LONGEST_MEAN_GAP`].
const GAPS_IN_STREAM: u64 = 1024;
const LONGEST_MEAN_GAP: u64 = 256 << 10;

/// The blocks of each class in [`Metric::LIFETIMES`], in [`FRACTIONS`].
pub(crate) type ByLifetime = [u64; Metric::LIFETIMES.len()];

/// A block that is being timed.
#[derive(Clone, Copy)]
pub(super) struct TimedBlock {
    pub(super) bucket: BucketId,
    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only `resident` reads it"))]
    pub(super) size: usize,
    born: Instant,
    /// The blocks that this one stands for, in [`FRACTIONS`].
    count: u64,
}

#[derive(Default)]
struct Timed {
    alive: HashMap<usize, TimedBlock>,
    ended: HashMap<BucketId, ByLifetime>,
}

/// What the threads of a heap share.
#[derive(Default)]
pub(super) struct Lifetimes {
    timed: Spin<Timed>,
    /// The bytes up to the latest sample of each thread.
    stream_bytes: AtomicU64,
}

/// One thread's gap to its next sample point.
#[derive(Default)]
pub(super) struct Gap {
    random: SampleGaps,
    mean: u64,
    pub(super) bytes: u64,
}

impl Lifetimes {
    /// Draws a thread's next gap.
    pub(super) fn draw(&self, gap: &mut Gap) {
        gap.mean = (self.stream_bytes.load(Relaxed) / GAPS_IN_STREAM).clamp(1, LONGEST_MEAN_GAP);
        gap.bytes = gap.random.draw(gap.mean) as u64 - 1;
    }

    /// Begins to time the block that ends a gap, and draws the next. `weight` is its weight in the heap,
    /// with the count in [`FRACTIONS`].
    pub(super) fn begin(
        &self,
        address: usize,
        size: usize,
        bucket: BucketId,
        weight: Weight,
        gap: &mut Gap,
    ) {
        let measure = weight.bytes + EXTRA_BYTES;
        let count = weight.count * Weight::of(measure as usize, Some(gap.mean)).count / FRACTIONS;
        self.stream_bytes.fetch_add(measure.max(gap.bytes), Relaxed);
        self.draw(gap);
        self.timed.with(|timed| {
            // The table grows before the clock is read.
            timed.alive.reserve(1);
            timed.alive.insert(address, TimedBlock { bucket, size, born: Instant::now(), count })
        });
    }

    /// Ends the life of a block, and returns its bucket if it was being timed.
    pub(super) fn end(&self, address: usize) -> Option<BucketId> {
        let now = Instant::now();
        self.timed.with(|timed| {
            let TimedBlock { bucket, born, count, .. } = timed.alive.remove(&address)?;
            let nanoseconds = now.saturating_duration_since(born).as_nanos() as u64;
            let class =
                Metric::LIFETIMES.iter().position(|&(_, longest)| nanoseconds <= longest)?;
            timed.ended.entry(bucket).or_default()[class] += count;
            Some(bucket)
        })
    }

    /// The blocks that are being timed, by address.
    #[cfg(target_os = "linux")]
    pub(super) fn alive(&self) -> HashMap<usize, TimedBlock> {
        self.timed.with(|timed| timed.alive.clone())
    }

    /// The lifetimes of the blocks that have ended.
    pub(super) fn ended(&self) -> HashMap<BucketId, ByLifetime> {
        self.timed.with(|timed| timed.ended.clone())
    }

    pub(super) fn release_memory(&self) {
        self.timed.with(std::mem::take);
    }
}
