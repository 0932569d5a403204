//! Follows wrapped futures: where they wait, how long their polls take, and which are alive.
//!
//! A future that cannot go on clones its waker, and at that moment the native stack is its chain of
//! awaits. So a wrapped future is polled with a waker of ours (`wakers.rs`), whose clones remember their
//! stack (`sites.rs`). The clone that is woken tells which await ended the wait. Each future's task
//! (`task.rs`) turns these events into waits. A table holds the tasks and sums their waits, and a
//! [`TaskLog`] reads it. [`polls`] lets another thread see that a poll takes long.
//!
//! Hazard: a waker is the host's code. It is never called under a lock of ours, and never kept longer
//! than the future keeps its clone. Times are in ticks unless a name says otherwise.

mod log;
mod naming;
pub mod polls;
mod sites;
mod spares;
mod sums;
mod table;
mod task;
#[cfg(test)]
mod tests;
mod thread;
mod tracked;
mod wait;
mod waker_state;
mod wakers;

stackspy_process::if_linux_port!({
    mod landmarks;
    pub mod tokio_tasks;
} else {
    /// Symbols are searched only on Linux.
    mod landmarks {
        pub(super) fn find_wakers_of_replaced() {}

        pub(super) fn wakes_what_it_replaces(_: &[crate::RawFrame]) -> bool {
            false
        }
    }
});

pub use log::TaskLog;
pub(crate) use table::are_tracked;
pub(crate) use tracked::Tracked;
