//! Lists of listeners, and the guard that takes one off its list.

use std::fmt;
use std::sync::Arc;

use stackspy_process::{InheritedLock, Unrecorded, unrecorded};

/// Keeps a listener subscribed until it is dropped.
#[must_use = "the listener is removed when this is dropped"]
pub struct Subscription(Option<Box<dyn FnOnce() + Send + Sync>>);

impl Drop for Subscription {
    fn drop(&mut self) {
        unrecorded(|| self.0.take().into_iter().for_each(|remove| remove()));
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Subscription")
    }
}

pub(crate) struct Listeners<T: ?Sized>(Arc<InheritedLock<Vec<Arc<T>>>>);

impl<T: ?Sized> Default for Listeners<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: ?Sized + Send + Sync + 'static> Listeners<T> {
    pub(crate) fn add(&self, make: impl FnOnce() -> Arc<T>) -> Subscription {
        let mut listeners = self.0.lock();
        let listener = make();
        listeners.push(listener.clone());
        let list = self.0.clone();
        Subscription(Some(Box::new(move || {
            list.lock().retain(|other| !Arc::ptr_eq(other, &listener))
        })))
    }

    /// Calls `tell` with each listener. No lock is held during the calls, so listeners may
    /// subscribe and unsubscribe.
    pub(crate) fn tell(&self, mut tell: impl FnMut(&T)) {
        let listeners = Unrecorded::from(self.0.lock().clone());
        listeners.iter().for_each(|listener| tell(listener));
    }
}
