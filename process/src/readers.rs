//! Counts the readers of something that is read without a lock, so that its owner knows when to
//! free it. Runs in the signal handler and the allocator hook.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use crate::wait::wait_until;

/// How often to spin before sleeping. A reader takes microseconds, which is less than the shortest
/// sleep.
const SPINS: usize = 2000;

/// The number of readers that are under way.
pub struct ReaderCount(AtomicUsize);

impl ReaderCount {
    /// A count without readers.
    #[expect(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Counts a reader, which must then load the shared pointer with `SeqCst`.
    #[inline(always)]
    pub fn enter(&'static self) -> CountedReader {
        // Pairs with `wait_until_unused`: either that sees this reader, or the reader sees the
        // removal.
        self.0.fetch_add(1, SeqCst);
        CountedReader(self)
    }

    /// Call this after a `SeqCst` store has put something out of the readers' reach. If it returns
    /// false, a reader is stopped or was lost in a fork, and the caller must leak what it would
    /// have freed.
    #[must_use]
    pub fn wait_until_unused(&self) -> bool {
        let is_unused = || self.0.load(SeqCst) == 0;
        (0..SPINS).any(|_| is_unused()) || wait_until(is_unused)
    }

    /// In a forked child, forgets the readers of the threads that the child lacks.
    pub fn forget_readers(&self) {
        self.0.store(0, Relaxed);
    }
}

/// While this exists, nothing that its thread may have seen is freed.
pub struct CountedReader(&'static ReaderCount);

impl Drop for CountedReader {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Release);
    }
}
