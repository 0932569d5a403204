//! Requests to a sampler's own thread.
//!
//! Hazard: a channel's blocking calls use thread-locals with destructors. Those take the loader's
//! lock, and fail in a thread that is exiting. So both sides wait on a [`Latch`].

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use stackspy_process::lock;
use stackspy_process::threads::{self, ThreadId};

use super::answers::Answers;
use crate::SamplerError;

/// A thread that takes longer has been stopped, and the host must not hang with it.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

pub(super) enum Request {
    Begin(Reply<Result<(), SamplerError>>),
    Resume(Reply<()>),
    Pause(Reply<()>),
    Clear(Reply<()>),
    /// Bring the waits of all threads up to date.
    Look(Reply<()>),
    TakeSample(Reply<Box<Answers>>),
    /// A new thread has got a clock.
    Born(ThreadId),
    End(Reply<()>),
}

/// A value that one thread puts and another waits for.
struct Latch<T>(Mutex<Option<T>>, Condvar);

impl<T> Latch<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(None), Condvar::new()))
    }

    fn put(&self, value: T) {
        *lock(&self.0) = Some(value);
        self.1.notify_one();
    }

    fn take_within(&self, limit: Duration) -> Option<T> {
        let held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.1.wait_timeout_while(held, limit, |value| value.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }
}

/// The way back to a caller, who waits until this is dropped.
pub(super) struct Reply<T> {
    pub(super) caller: ThreadId,
    value: Option<T>,
    latch: Arc<Latch<Option<T>>>,
}

impl<T> Reply<T> {
    pub(super) fn send(mut self, value: T) {
        self.value = Some(value);
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        self.latch.put(self.value.take());
    }
}

/// The callers' end.
#[derive(Clone)]
pub(super) struct Requests {
    sender: Sender<Request>,
    has_mail: Arc<Latch<()>>,
}

/// The end of the sampler's thread.
pub(super) struct Queue {
    receiver: Receiver<Request>,
    has_mail: Arc<Latch<()>>,
}

pub(super) fn channel() -> (Requests, Queue) {
    let ((sender, receiver), has_mail) = (crossbeam_channel::unbounded(), Latch::new());
    (Requests { sender, has_mail: has_mail.clone() }, Queue { receiver, has_mail })
}

impl Requests {
    pub(super) fn tell(&self, request: Request) {
        if self.sender.send(request).is_ok() {
            self.has_mail.put(());
        }
    }

    /// `None` if the thread has ended, or does not answer.
    pub(super) fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Option<T> {
        let latch = Latch::new();
        self.tell(request(Reply { caller: threads::current(), value: None, latch: latch.clone() }));
        latch.take_within(LONGEST_WAIT)?
    }
}

impl Queue {
    /// The next request, if one comes in time. It may also return early without one.
    pub(super) fn next_within(&self, limit: Duration) -> Option<Request> {
        self.receiver.try_recv().ok().or_else(|| {
            self.has_mail.take_within(limit)?;
            self.receiver.try_recv().ok()
        })
    }
}
