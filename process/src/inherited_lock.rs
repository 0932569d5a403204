//! Locks whose contents a forked child needs. A fork waits until no other thread holds one.
//!
//! Hazard: a waiting thread may hold a lock of the host's that a fork handler takes, or the other
//! way round. So neither side waits for long.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::{Locked, lock, os};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// The threads that postpone forks.
static HOLDERS: AtomicUsize = AtomicUsize::new(0);
/// The threads that are forking.
static FORKING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many such locks this thread holds.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

/// A mutex that a forked child finds unlocked, with its contents whole. Hold it only briefly.
#[derive(Default)]
pub struct InheritedLock<T>(Mutex<T>);

impl<T> InheritedLock<T> {
    /// One that holds `value`.
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// [Locks](lock) it.
    pub fn lock(&self) -> Locked<'_, T> {
        let postponed = PostponedForks::new();
        let mut locked = lock(&self.0);
        locked.postponed_forks = Some(postponed);
        locked
    }
}

/// While this exists, other threads wait before they fork.
pub struct PostponedForks(PhantomData<*const ()>);

impl PostponedForks {
    /// Waits for forks that are under way.
    #[expect(clippy::new_without_default, reason = "it holds other threads up")]
    pub fn new() -> Self {
        static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
        if !WATCHES_FORKS.load(SeqCst) && !WATCHES_FORKS.swap(true, SeqCst) {
            os::around_fork(before_fork, in_parent, in_child);
        }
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

/// Waits a second at most, and says whether the condition came to hold.
pub fn wait_until(condition: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > LONGEST_WAIT {
            return false;
        }
        std::thread::sleep(Duration::from_micros(20));
    }
    true
}

fn own_holds() -> usize {
    usize::from(DEPTH.get() > 0)
}

extern "C" fn before_fork() {
    IS_FORKING.set(true);
    FORKING.fetch_add(1, SeqCst);
    wait_until(|| HOLDERS.load(SeqCst) == own_holds());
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
