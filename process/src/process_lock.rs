//! A static lock that starts afresh in a forked child. It is taken in the allocator hook too.

use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};

use crate::fork::Generation;
use crate::locked::try_lock;
use crate::{Locked, gate, lock};

/// A static mutex that a forked child finds unlocked and empty, whoever held it in the parent.
pub struct ProcessLock<T>(AtomicPtr<(Generation, Mutex<T>)>);

impl<T: Default + Send> ProcessLock<T> {
    /// A lock that holds `T::default()`.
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

    /// Takes the lock, as [`lock`] does.
    pub fn lock(&'static self) -> Locked<'static, T> {
        lock(self.mutex())
    }

    /// Takes the lock, unless it is in use.
    pub fn try_lock(&'static self) -> Option<Locked<'static, T>> {
        try_lock(self.mutex())
    }

    /// The mutex of this process.
    #[inline]
    fn mutex(&'static self) -> &'static Mutex<T> {
        loop {
            let held = self.0.load(Ordering::Acquire);
            // SAFETY: A published pointer comes from a box that is never freed.
            if let Some((generation, mutex)) = unsafe { held.as_ref() }
                && generation.is_current()
            {
                return mutex;
            }
            let _own_work = gate::own_work();
            let fresh = Box::into_raw(Box::new((Generation::current(), Mutex::default())));
            if self.0.compare_exchange(held, fresh, Ordering::AcqRel, Ordering::Relaxed).is_err() {
                // SAFETY: The box was never published.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}
