//! How often a scope that counts contexts captures a whole stack. Runs in the allocator hook.
//!
//! Whole stacks lead from a dependency to the user's code. The first ones are all captured. After
//! that, allocations are drawn at random, each with a known chance, so that the callers of the others
//! can be [estimated](super::callers) without bias.
//!
//! The chance has three parts: one for each allocation, one for each of its bytes, and one that gives
//! every context about as many draws. So the heaviest rows of any metric have many draws, and rare
//! contexts have some. A draw costs as much as some twenty other allocations, so each part starts at
//! about one in two thousand. Then it falls, and the draws grow with the logarithm of the run's length.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use stackspy_stacks::store::BucketId;

/// Chances are in these fractions of one.
pub(crate) const CERTAIN: u64 = 1 << 32;

/// How many of a scope's first stacks are captured whole: enough for a test or a short program, and
/// too few to slow a long one down.
const FIRST_STACKS: u32 = 10_000;
const FIRST_CHANCE: u64 = CERTAIN / 2048;
/// The parts by allocation and by byte each halve after this many draws of their own.
const DRAWS_UNTIL_HALVING: u32 = 1024;
/// Each time that the run doubles, the contexts share about as many draws as the part by allocation has
/// made in all, within these bounds.
const DRAWS_OF_CONTEXTS: RangeInclusive<u32> = 64..=2048;
/// A scope draws no more than this at random, which leaves half of its store to contexts. That takes
/// over 10^13 allocations.
const MOST_DRAWS: u32 = 1 << 17;

/// How the allocations in a bucket were drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Draw {
    /// The bucket that has the allocations of their context which were not drawn.
    pub(crate) context: BucketId,
    /// The chance was one in two to this power.
    pub(crate) halvings: u8,
}

/// The parts of an allocation's chance.
#[derive(Clone, Copy, Default)]
pub(crate) struct Chances {
    pub(crate) by_allocation: u64,
    /// The part that is multiplied by the size.
    pub(crate) by_byte: u64,
    /// The part that is divided by the allocations in the context so far.
    pub(crate) by_context: u64,
}

impl Chances {
    /// The greater of each part.
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            by_allocation: self.by_allocation.max(other.by_allocation),
            by_byte: self.by_byte.max(other.by_byte),
            by_context: self.by_context.max(other.by_context),
        }
    }
}

/// What has led to a draw.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Allocation,
    Byte,
    /// The allocation is the first of its context.
    NewContext,
    Context,
}

/// What the threads of a scope share about its draws.
#[derive(Default)]
pub(crate) struct ScopeDraws {
    first_stacks: AtomicU32,
    /// The bytes of the first stacks, which tell the usual size.
    first_bytes: AtomicU64,
    /// The draws so far, by [`Cause`].
    counts: [AtomicU32; 4],
    seeds: AtomicU32,
}

impl ScopeDraws {
    /// Whether the scope still wants every stack whole.
    pub(crate) fn wants_first_stacks(&self) -> bool {
        self.first_stacks.load(Relaxed) < FIRST_STACKS
    }

    pub(crate) fn count_first_stack(&self, size: usize) {
        if self.wants_first_stacks() {
            self.first_stacks.fetch_add(1, Relaxed);
            self.first_bytes.fetch_add(size as u64, Relaxed);
        }
    }

    pub(crate) fn has_room(&self) -> bool {
        let at_random = [Cause::Allocation, Cause::Byte, Cause::Context];
        at_random.map(|cause| self.counts[cause as usize].load(Relaxed)).iter().sum::<u32>()
            < MOST_DRAWS
    }

    pub(crate) fn count(&self, cause: Cause) {
        self.counts[cause as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn chances(&self) -> Chances {
        let draws = |cause: Cause| self.counts[cause as usize].load(Relaxed);
        let halved = |first: u64, cause| first >> (draws(cause) / DRAWS_UNTIL_HALVING).min(63);
        let usual_size = (self.first_bytes.load(Relaxed) / u64::from(FIRST_STACKS)).max(1);
        let of_contexts =
            draws(Cause::Allocation).clamp(*DRAWS_OF_CONTEXTS.start(), *DRAWS_OF_CONTEXTS.end());
        Chances {
            by_allocation: halved(FIRST_CHANCE, Cause::Allocation).max(1),
            by_byte: halved(FIRST_CHANCE / usual_size, Cause::Byte).max(1),
            by_context: CERTAIN * u64::from(of_contexts)
                / u64::from(draws(Cause::NewContext).max(1)),
        }
    }

    /// A seed for a thread that joins the scope. No clock goes into it, so the same work gives the
    /// same report.
    pub(crate) fn next_seed(&self) -> u64 {
        self.seeds.fetch_add(1, Relaxed).into()
    }
}
