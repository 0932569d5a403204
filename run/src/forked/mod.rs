//! Gives a forked child a run of its own, once it shows that it does work.
//!
//! Hazard: most children only go on to `exec`, and some first enter a namespace, which a process
//! with threads cannot. So the fork itself starts nothing. The child's heap is recorded from its
//! first call of the allocator, and threads start only when it has computed or lived for a while.

stackspy_process::if_supported_linux!({
    mod child;
    pub use child::*;
} else {
    pub(crate) fn give_children_runs(_start_threads: fn()) {}

    pub(crate) fn may_have_worked() -> bool {
        true
    }

    pub(crate) fn has_worked() -> bool {
        true
    }

    pub(crate) fn note_exec() {}

    pub(crate) fn explain_missing_samples() {}

    /// Always false: children have no runs on this platform.
    pub fn is_waiting() -> bool {
        false
    }

    /// Always false: children have no runs on this platform.
    pub fn is_daemon() -> bool {
        false
    }

    /// Does nothing.
    pub fn note_allocator_call(_may_start_threads: impl FnOnce() -> bool) {}
});
