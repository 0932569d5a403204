//! How often a scope that counts contexts captures a whole stack. Runs in the allocator hook.
//!
//! Whole stacks lead from a dependency to the user's code. The first ones are all captured. After
//! that, allocations are drawn at random, each with a known chance, so that the callers of the others
//! can be [estimated](super::callers) without bias.
//!
//! The chance has three parts: one for each allocation, one for each of its bytes, and one that falls
//! as its context fills. So the heaviest rows of any metric have many draws, and rare contexts have
//! some. Each part halves after a fixed number of draws, so the cost grows with the logarithm of the
//! run's length.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_stacks::store::BucketId;

/// Chances are in these fractions of one.
pub(crate) const CERTAIN: u64 = 1 << 32;

/// How many of a scope's first stacks are captured whole: enough for a test or a short program, and
/// too few to slow a long one down.
const FIRST_STACKS: u32 = 10_000;
/// With this many, a row that has a twentieth of all allocations gets its shares to about four points.
const DRAWS_UNTIL_HALVING: u32 = 1024;
/// The part by context falls no lower than this, which draws about two of a context's allocations
/// each time that they double.
const LEAST_BY_CONTEXT: u64 = 2 * CERTAIN;
/// After this many draws by context, that part ends. Else very many contexts would fill the store.
const MOST_DRAWS_BY_CONTEXT: u32 = 1 << 16;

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

/// The part of the chance that has led to a draw.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Allocation,
    Byte,
    Context,
}

/// What the threads of a scope share about its draws.
#[derive(Default)]
pub(crate) struct ScopeDraws {
    first_stacks: AtomicU32,
    /// The draws so far, by [`Cause`].
    counts: [AtomicU32; 3],
    seeds: AtomicU32,
}

impl ScopeDraws {
    /// Whether the scope still wants every stack whole.
    pub(crate) fn wants_first_stacks(&self) -> bool {
        self.first_stacks.load(Relaxed) < FIRST_STACKS
    }

    pub(crate) fn count_first_stack(&self) {
        if self.wants_first_stacks() {
            self.first_stacks.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn count(&self, cause: Cause) {
        self.counts[cause as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn chances(&self) -> Chances {
        let draws = |cause: Cause| self.counts[cause as usize].load(Relaxed);
        let halved = |first: u64, cause| first >> (draws(cause) / DRAWS_UNTIL_HALVING).min(63);
        Chances {
            by_allocation: halved(CERTAIN / 8, Cause::Allocation).max(1),
            by_byte: halved(CERTAIN / 512, Cause::Byte).max(1),
            by_context: match draws(Cause::Context) {
                ..MOST_DRAWS_BY_CONTEXT => {
                    halved(16 * CERTAIN, Cause::Context).max(LEAST_BY_CONTEXT)
                }
                _ => 0,
            },
        }
    }

    /// A seed for a thread that joins the scope. No clock goes into it, so the same work gives the
    /// same report.
    pub(crate) fn next_seed(&self) -> u64 {
        self.seeds.fetch_add(1, Relaxed).into()
    }
}
