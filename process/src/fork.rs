//! Tells a process from its forked children, and has locks that survive `fork`.
//! The locks are taken in the allocator hook too.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use crate::{Locked, gate, lock, os};

static FORKS: AtomicUsize = AtomicUsize::new(0);
/// Counts forks too.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

fn watch_forks() {
    extern "C" fn count_fork() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        Generation::end_current();
    }
    static WATCHING: AtomicBool = AtomicBool::new(false);
    // Set afterwards, so that nobody goes on unwatched. Counting a fork twice does no harm.
    if !WATCHING.load(Ordering::Acquire) {
        os::after_fork_in_child(count_fork);
        WATCHING.store(true, Ordering::Release);
    }
}

/// A number that is not 0, and that changes only in a forked child.
pub(crate) fn process_number() -> usize {
    watch_forks();
    FORKS.load(Ordering::Relaxed) + 1
}

/// Tells a process from the children that it forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(usize);

impl Generation {
    /// That of this process.
    pub fn current() -> Self {
        watch_forks();
        Self(GENERATION.load(Ordering::Relaxed))
    }

    /// Gives up all scopes, samplers and [`ProcessLock`]s, as a fork does.
    pub(crate) fn end_current() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether this is still the process that the value was made in.
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Ordering::Relaxed)
    }
}

/// A static mutex that a forked child finds unlocked and empty, whoever held it in the parent.
pub struct ProcessLock<T>(AtomicPtr<(Generation, Mutex<T>)>);

impl<T: Default + Send> ProcessLock<T> {
    /// Holds `T::default()`.
    #[expect(clippy::new_without_default, reason = "only for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    /// Lends the value to `read`, unless it is in use or this process has never locked it. This
    /// neither waits nor allocates.
    pub fn peek<R>(&'static self, read: impl FnOnce(&T) -> R) -> Option<R> {
        // SAFETY: A published pointer comes from a box that is never freed.
        let (generation, mutex) = unsafe { self.0.load(Ordering::Acquire).as_ref() }?;
        let value = mutex.try_lock().ok().filter(|_| generation.is_current())?;
        Some(read(&value))
    }

    /// [Locks](lock) it.
    pub fn lock(&'static self) -> Locked<'static, T> {
        loop {
            let held = self.0.load(Ordering::Acquire);
            // SAFETY: A published pointer comes from a box that is never freed.
            if let Some((generation, mutex)) = unsafe { held.as_ref() }
                && generation.is_current()
            {
                return lock(mutex);
            }
            let _paused = gate::pause();
            let fresh = Box::into_raw(Box::new((Generation::current(), Mutex::default())));
            if self.0.compare_exchange(held, fresh, Ordering::AcqRel, Ordering::Relaxed).is_err() {
                // SAFETY: The box was never published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
