//! The guard of all stackspy's mutexes, under which nothing is recorded.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use crate::gate::{self, GateGuard};
use crate::postponed_forks::PostponedForks;

/// A held lock, under which nothing is recorded. The user's code must not run under it.
pub struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    /// This field is declared after `guard`, so that it lasts until the mutex is free.
    pub(crate) postponed_forks: Option<PostponedForks>,
    _own_work: GateGuard,
}

/// Locks, whether or not a panic poisoned the mutex: profiler state is valid between any two steps.
pub fn lock<T>(mutex: &Mutex<T>) -> Locked<'_, T> {
    let _own_work = gate::own_work();
    let guard = mutex.lock().unwrap_or_else(PoisonError::into_inner);
    Locked { guard, postponed_forks: None, _own_work }
}

/// Like [`lock`], unless the mutex is in use.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<Locked<'_, T>> {
    let _own_work = gate::own_work();
    let guard = match mutex.try_lock() {
        Ok(guard) => guard,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => return None,
    };
    Some(Locked { guard, postponed_forks: None, _own_work })
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
