//! Samples allocations by bytes, without bias. Runs in the allocator hook.
//!
//! Sample points fall on the stream of allocated bytes at random, `mean` apart on average. A block
//! of `size` bytes is hit with probability `1 - exp(-size / mean)`, and counts for the inverse.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

/// Estimated counts are kept in these fractions of one.
pub(crate) const FRACTIONS: u64 = 1024;

/// What one recorded allocation stands for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Weight {
    /// In [`FRACTIONS`] if sampled.
    pub(crate) count: u64,
    pub(crate) bytes: u64,
}

impl Weight {
    /// It depends on the size alone, so a free takes off just what the allocation added.
    #[inline(always)]
    pub(crate) fn of(size: usize, sample_every: Option<u64>) -> Self {
        match sample_every {
            None => Self { count: 1, bytes: size as u64 },
            Some(mean) => Self::estimated(size as f64, mean as f64),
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
pub(crate) struct Dice(fastrand::Rng);

impl Default for Dice {
    fn default() -> Self {
        Self(fastrand::Rng::with_seed(std::hash::RandomState::new().hash_one(0)))
    }
}

impl Dice {
    /// The bytes up to and including the next sample point; at least 1.
    pub(crate) fn gap(&mut self, mean: u64) -> usize {
        ((-(1.0 - self.0.f64()).ln() * mean as f64) as usize).saturating_add(1)
    }
}

/// By a hash of the address, how many sampled blocks are alive. Most frees end at a zero here.
static SAMPLED: [AtomicU16; 1 << 16] = [const { AtomicU16::new(0) }; 1 << 16];

#[inline(always)]
fn slot(address: usize) -> &'static AtomicU16 {
    // Neighbours share cache lines, and page-aligned blocks still spread.
    &SAMPLED[(address >> 4 ^ address >> 20) as u16 as usize]
}

#[inline(always)]
pub(crate) fn may_be_sampled(address: usize) -> bool {
    slot(address).load(Relaxed) != 0
}

pub(crate) fn note_sampled(address: usize) {
    slot(address).fetch_add(1, Relaxed);
}

pub(crate) fn forget_sampled(address: usize) {
    slot(address).fetch_sub(1, Relaxed);
}
