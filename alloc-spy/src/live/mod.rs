//! The blocks that one scope allocated and nobody has freed yet. Runs in the allocator hook.
//!
//! A peak is exact only for one order of all allocations and frees. Threads agree on one thus:
//!
//! 1. The first thread keeps sums of its own, without a lock, for as long as it is the only one.
//! 2. From the second thread on, all change the shared sums, under a lock. Whatever the first did
//!    before it learnt of the second cannot have depended on it, so it all counts as earlier.
//! 3. Unless the peak must be exact, a busy thread then keeps sums of its own again, and reports
//!    their total in batches. The report says how much of the peak that may hide.

mod block_table;
mod heap;
mod known_threads;
mod lifetimes;
#[cfg(target_os = "linux")]
pub(crate) mod places;
mod sampled_blocks;
mod shadow;
mod spin;
pub(crate) mod stale_pointers;
mod sums;
#[cfg(test)]
mod tests;
mod thread_sums;
mod writer;

stackspy_process::if_linux_port!({
    pub(crate) use block_table::BlockTable;
    pub(crate) use known_threads::KnownThread;
});
pub(crate) use heap::{LiveHeap, LiveSnapshot};
pub(crate) use lifetimes::ByLifetime;
pub(crate) use sampled_blocks::may_be_sampled;
pub(crate) use writer::{HeapWriter, NewBlock};
