//! Counts the walks that are reading a registry. Runs in the signal handler and the allocator hook.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};

use stackspy_process::{os, wait_until};

use crate::unwind::stack_pointer;

const COUNT_BITS: u32 = 6;
/// A walk takes microseconds, which is less than the shortest sleep.
const SPINS: usize = 2000;

#[repr(align(64))]
struct Count(AtomicUsize);

/// Several, so that threads seldom share one.
static COUNTS: [Count; 1 << COUNT_BITS] = [const { Count(AtomicUsize::new(0)) }; _];

/// While this exists, no entry that it may have seen is freed.
pub(crate) struct Reader(&'static Count);

impl Reader {
    pub(crate) fn new() -> Self {
        let hash = (stack_pointer() as u64 >> 16).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let count = &COUNTS[(hash >> (u64::BITS - COUNT_BITS)) as usize];
        // Pairs with `wait_for_all`: either it sees this reader, or the reader sees the removal.
        count.0.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Release);
    }
}

/// Waits until the readers that exist now are gone. Says whether that happened in time.
pub(super) fn wait_for_all() -> bool {
    fence(SeqCst);
    COUNTS.iter().all(|count| {
        let is_unused = || count.0.load(SeqCst) == 0;
        (0..SPINS).any(|_| is_unused()) || wait_until(is_unused)
    })
}

/// Has a forked child forget the readers of the threads that it lacks.
pub(super) fn watch_forks() {
    extern "C" fn forget() {
        COUNTS.iter().for_each(|count| count.0.store(0, Relaxed));
    }
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        os::after_fork_in_child(forget);
    }
}
