//! Makes forks wait while a thread holds something that a child needs whole.
//!
//! Hazard: a waiting thread may hold a lock of the host's that a fork handler takes, or the other
//! way round. So neither side waits for long.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::ForkHandlers;
use crate::wait::wait_until;

/// How many threads postpone forks.
static HOLDERS: AtomicUsize = AtomicUsize::new(0);
/// How many threads are forking.
static FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many [`PostponedForks`] this thread holds.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

/// While this exists, other threads wait before they fork.
pub struct PostponedForks(PhantomData<*const ()>);

impl PostponedForks {
    /// Waits for forks that are under way.
    #[expect(clippy::new_without_default, reason = "it holds other threads up")]
    pub fn new() -> Self {
        static HANDLERS: ForkHandlers =
            ForkHandlers::in_child(in_child).and_in_parent(before_fork, in_parent);
        HANDLERS.install();
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            // Pairs with `before_fork`: either it sees this holder, or the holder sees the fork.
            HOLDERS.fetch_add(1, SeqCst);
            while FORKING.load(SeqCst) > 0 && !IS_FORKING.get() {
                HOLDERS.fetch_sub(1, SeqCst);
                let has_ended = wait_until(|| FORKING.load(SeqCst) == 0);
                HOLDERS.fetch_add(1, SeqCst);
                if !has_ended {
                    break;
                }
            }
        }
        Self(PhantomData)
    }
}

impl Drop for PostponedForks {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            HOLDERS.fetch_sub(1, SeqCst);
        }
    }
}

fn own_holds() -> usize {
    usize::from(DEPTH.get() > 0)
}

extern "C" fn before_fork() {
    if !IS_FORKING.replace(true) {
        FORKING.fetch_add(1, SeqCst);
        wait_until(|| HOLDERS.load(SeqCst) == own_holds());
    }
}

extern "C" fn in_parent() {
    if IS_FORKING.replace(false) {
        FORKING.fetch_sub(1, SeqCst);
    }
}

extern "C" fn in_child() {
    IS_FORKING.set(false);
    FORKING.store(0, SeqCst);
    HOLDERS.store(own_holds(), SeqCst);
}
