//! Counts the walks that are reading a registry. Runs in the signal handler and the allocator hook.

use stackspy_process::ForkHandlers;
use stackspy_process::readers::{CountedReader, ReaderCount};

use crate::unwind::stack_pointer;

const COUNT_BITS: u32 = 6;

#[repr(align(64))]
struct Count(ReaderCount);

/// There are several counts, so that threads seldom share a cache line.
static COUNTS: [Count; 1 << COUNT_BITS] = [const { Count(ReaderCount::new()) }; _];

/// While a reader exists, no entry that it may have seen is freed.
pub(crate) struct RangeReader(#[expect(dead_code, reason = "held for its drop")] CountedReader);

impl RangeReader {
    pub(crate) fn new() -> Self {
        let hash = (stack_pointer() as u64 >> 16).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self(COUNTS[(hash >> (u64::BITS - COUNT_BITS)) as usize].0.enter())
    }
}

/// Waits until the readers that exist now are gone. Says whether that happened in time.
pub(super) fn wait_for_all() -> bool {
    COUNTS.iter().all(|count| count.0.wait_until_unused())
}

/// Has a forked child forget the readers of the threads that it lacks.
pub(super) fn watch_forks() {
    extern "C" fn forget() {
        COUNTS.iter().for_each(|count| count.0.forget_readers());
    }
    static HANDLERS: ForkHandlers = ForkHandlers::in_child(forget);
    HANDLERS.install();
}
