//! Runs our work before `main` and at exit, where a failure must not change the program's status.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use crate::inline::{Cell, InlineAtomic};
use crate::preloaded::is_preloaded;
use crate::spare_stack::{self, Unfinished};
use crate::{Generation, ProcessLock, fork, gate, os, own_work};

/// 1 once the work at exit has begun, else 0. The hook can load this type cheaply.
static HAS_EXIT_BEGUN: AtomicU16 = AtomicU16::new(0);
/// The temporary file that the work at exit is filling.
static DRAFT: ProcessLock<Option<PathBuf>> = ProcessLock::new();

thread_local! {
    static WORKS_AT_EXIT: Cell<bool> = const { Cell::new(false) };
}

/// Notes what only the start of the process can tell. Call it before `main`. It allocates nothing.
pub fn prepare() {
    fork::note_first_process();
    #[cfg(target_os = "linux")]
    {
        crate::thread_stack::note_first_thread();
        if !is_preloaded() && os::has_shared_standard_library() {
            crate::own_heap::switch_off();
        }
    }
}

/// Runs `work` if any `STACKSPY` variable is set, or this copy is preloaded. Call it only before `main`.
pub fn at_start(work: impl FnOnce()) {
    if is_preloaded() || os::has_our_variables() {
        let _ = catch_unwind(AssertUnwindSafe(|| own_work(work)));
    }
}

/// Whether [`at_exit`] has begun its work on any thread. The allocator hook calls this.
#[inline(always)]
pub fn has_exit_begun() -> bool {
    HAS_EXIT_BEGUN.load_inline(Relaxed) != 0
}

/// Whether this thread is inside [`at_exit`]. The allocator hook calls this.
pub fn works_at_exit() -> bool {
    WORKS_AT_EXIT.with(Cell::get)
}

/// Runs `work` on a stack of our own. If it panics, aborts or runs out of memory, it is given up
/// with one message, and the program goes on to its end.
///
/// # Safety
/// The frames of `work` may never be dropped, so it must lend nothing to other threads.
pub unsafe fn at_exit(work: impl FnOnce()) {
    if works_at_exit() {
        return work();
    }
    if gate::is_own_work() {
        // The abandoned work may still hold our locks.
        return os::write_stderr(
            b"stackspy: no report: a signal handler called exit inside stackspy\n",
        );
    }
    let _own_work = gate::own_work();
    WORKS_AT_EXIT.with(|works| works.set(true));
    HAS_EXIT_BEGUN.store(1, Relaxed);
    let outcome = {
        let _caught = os::CaughtAborts::new();
        // SAFETY: The caller vouches for the work.
        unsafe { spare_stack::run_abandonable(|| drop(catch_unwind(AssertUnwindSafe(work)))) }
    };
    if outcome == Err(Unfinished::Abandoned) {
        DRAFT.peek(|draft| draft.iter().for_each(|path| drop(std::fs::remove_file(path))));
        Generation::end_current();
    }
    if outcome.is_err() {
        os::write_stderr(b"stackspy: no report: there is too little memory left to make one\n");
    }
    WORKS_AT_EXIT.with(|works| works.set(false));
}

/// Names a file to remove if the work at exit is given up.
pub fn remove_if_abandoned(path: &Path) {
    if works_at_exit() {
        let path = path.to_owned();
        *DRAFT.lock() = Some(path);
    }
}
