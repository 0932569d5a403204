//! Runs our work before `main` and at exit, where a panic would change the program's status.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::gate::{self, Gate};
use crate::os;

/// Runs `work` if any `STACKSPY` variable is set. Call it only before `main`.
pub fn at_start(work: impl FnOnce()) {
    if os::has_our_variables() {
        guarded(work);
    }
}

/// Runs `work`, unless a signal handler has called `exit` while the hook may hold a lock.
pub fn at_exit(work: impl FnOnce()) {
    if gate::current() != Gate::Busy {
        guarded(work);
    }
}

fn guarded(work: impl FnOnce()) {
    let _paused = gate::pause();
    let _ = catch_unwind(AssertUnwindSafe(work));
}
