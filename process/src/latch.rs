//! A way to wait that needs no thread-local, and so works in a thread that is exiting.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::lock;

/// A value that one thread puts and another waits for.
pub struct Latch<T>(Mutex<Option<T>>, Condvar);

impl<T> Latch<T> {
    /// A latch without a value.
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(None), Condvar::new()))
    }

    /// Replaces the value, and wakes the thread that waits.
    pub fn put(&self, value: T) {
        *lock(&self.0) = Some(value);
        self.1.notify_one();
    }

    /// The value, if there is one in time.
    pub fn take_within(&self, limit: Duration) -> Option<T> {
        let held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.1.wait_timeout_while(held, limit, |value| value.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }
}
