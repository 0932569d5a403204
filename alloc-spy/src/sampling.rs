//! Samples allocations by bytes, without bias. Runs in the allocator hook.
//!
//! Sample points fall on the stream of allocated bytes at random, `mean` apart on average. A block
//! of `size` bytes is hit with probability `1 - exp(-size / mean)`, and counts for the inverse.

use std::hash::BuildHasher;

/// Estimated counts are kept in these fractions of one.
pub(crate) const FRACTIONS: u64 = 1024;

/// What one recorded allocation stands for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weight {
    /// The number of allocations, in [`FRACTIONS`] if they are sampled.
    pub(crate) count: u64,
    pub(crate) bytes: u64,
}

impl Weight {
    /// The weight of an allocation in a scope that does not sample.
    #[inline(always)]
    pub(crate) fn exact(size: usize) -> Self {
        Self { count: 1, bytes: size as u64 }
    }

    /// The weight of an allocation. It depends on the size alone, so a free takes off just what the
    /// allocation added.
    #[inline(always)]
    pub(crate) fn of(size: usize, sample_every: Option<u64>) -> Self {
        match sample_every {
            None => Self::exact(size),
            Some(mean) => Self::estimated(size as f64, mean as f64),
        }
    }

    /// The sum, which wraps.
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_add(other.count),
            bytes: self.bytes.wrapping_add(other.bytes),
        }
    }

    #[cold]
    fn estimated(size: f64, mean: f64) -> Self {
        let chance = -(-size / mean).exp_m1();
        Self {
            count: (FRACTIONS as f64 / chance).round() as u64,
            bytes: (size / chance).round() as u64,
        }
    }
}

/// Draws the gaps between samples.
pub(crate) struct SampleGaps(fastrand::Rng);

impl Default for SampleGaps {
    fn default() -> Self {
        Self(fastrand::Rng::with_seed(std::hash::RandomState::new().hash_one(0)))
    }
}

impl SampleGaps {
    /// The bytes up to and including the next sample point; at least 1.
    pub(crate) fn draw(&mut self, mean: u64) -> usize {
        ((-(1.0 - self.0.f64()).ln() * mean as f64) as usize).saturating_add(1)
    }
}
