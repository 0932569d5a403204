//! The data behind our [wakers](super::wakers).

use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Waker;

use stackspy_process::{gate, lock};

use super::task::{Registration, TaskId};

/// Gives up a reference, and returns the value if it was the last. No profile counts the free.
pub(super) fn release<T>(shared: Arc<T>) -> Option<T> {
    let _own_work = gate::own_work();
    Arc::into_inner(shared)
}

/// The data of a waker that was cloned at one await, in one poll. Its own clones share it.
pub(super) struct AwaitState {
    pub(super) hosts: Waker,
    pub(super) task: TaskId,
    pub(super) registration: Registration,
}

/// The data of the waker in one wrapped future's context, and of its shared clones.
pub(super) struct ContextState {
    pub(super) task: TaskId,
    /// The host's waker. It is valid only during a poll.
    lent: AtomicPtr<Waker>,
    shared: Mutex<SharedClones>,
}

#[derive(Default)]
struct SharedClones {
    count: usize,
    /// A clone of the host's waker, while `count` is not 0.
    hosts: Option<Arc<Waker>>,
}

impl ContextState {
    pub(super) fn new(task: TaskId) -> Self {
        Self { task, lent: AtomicPtr::default(), shared: Mutex::default() }
    }

    /// Stores the host's waker for one poll.
    pub(super) fn lend(&self, hosts: &Waker) {
        self.lent.store(std::ptr::from_ref(hosts).cast_mut(), Relaxed);
    }

    /// Lends the shared clones' waker to `call`; `None` if there is no shared clone.
    pub(super) fn with_kept<T>(&self, call: impl FnOnce(&Waker) -> T) -> Option<T> {
        let kept = lock(&self.shared).hosts.clone()?;
        let result = call(&kept);
        drop(release(kept));
        Some(result)
    }

    /// Lends the host's waker to `call`.
    ///
    /// # Safety
    /// The caller must have a shared clone, or a reference to the context's waker.
    pub(super) unsafe fn with_hosts<T>(&self, call: impl Fn(&Waker) -> T) -> T {
        // SAFETY: Without a shared clone, the caller has the context's waker. So the poll that has
        // stored the pointer is under way, and has passed that waker to this thread.
        self.with_kept(&call).unwrap_or_else(|| call(unsafe { &*self.lent.load(Relaxed) }))
    }

    /// Counts one more shared clone.
    ///
    /// # Safety
    /// That of [`with_hosts`](Self::with_hosts).
    pub(super) unsafe fn add_shared(&self) {
        let mut fresh = None;
        loop {
            let mut shared = lock(&self.shared);
            shared.hosts = shared.hosts.take().or_else(|| fresh.take().map(Arc::new));
            if shared.hosts.is_some() {
                shared.count += 1;
                return;
            }
            drop(shared);
            // SAFETY: The caller's promise is passed on.
            fresh = Some(unsafe { self.with_hosts(Waker::clone) });
        }
    }

    /// Counts one shared clone less. With the last, it returns the host's waker.
    pub(super) fn remove_shared(&self) -> Option<Arc<Waker>> {
        let mut shared = lock(&self.shared);
        shared.count -= 1;
        let is_last = shared.count == 0;
        shared.hosts.take_if(|_| is_last)
    }
}
