//! Requests to a thread of ours.
//!
//! Hazard: a channel's blocking calls use thread-locals with destructors. Those take the loader's
//! lock, and fail in a thread that is exiting. So both sides wait on a [`Latch`].

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::Latch;
use crate::threads::{self, ThreadId};

/// How long a caller waits for an answer. A thread that takes longer has been stopped, and the host
/// must not hang with it.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Carries the answer to a caller, who waits until this value is dropped.
pub struct Reply<T> {
    /// The thread that waits.
    pub caller: ThreadId,
    value: Option<T>,
    latch: Arc<Latch<Option<T>>>,
}

impl<T> Reply<T> {
    /// Lets the caller go on with this value.
    pub fn send(mut self, value: T) {
        self.value = Some(value);
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        self.latch.put(self.value.take());
    }
}

/// The end of the channel that callers use.
pub struct Requests<R> {
    sender: Sender<R>,
    has_mail: Arc<Latch<()>>,
}

impl<R> Clone for Requests<R> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), has_mail: self.has_mail.clone() }
    }
}

/// The end of the channel that the serving thread uses.
pub struct Queue<R> {
    receiver: Receiver<R>,
    has_mail: Arc<Latch<()>>,
}

/// Makes both ends of a channel.
pub fn channel<R>() -> (Requests<R>, Queue<R>) {
    let ((sender, receiver), has_mail) = (crossbeam_channel::unbounded(), Latch::new());
    (Requests { sender, has_mail: has_mail.clone() }, Queue { receiver, has_mail })
}

impl<R> Requests<R> {
    /// Sends a request, and does not wait.
    pub fn tell(&self, request: R) {
        if self.sender.send(request).is_ok() {
            self.has_mail.put(());
        }
    }

    /// Sends a request, and waits for the answer. `None` if the thread has ended, or does not
    /// answer.
    pub fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> R) -> Option<T> {
        let latch = Latch::new();
        self.tell(request(Reply { caller: threads::current(), value: None, latch: latch.clone() }));
        latch.take_within(LONGEST_WAIT)?
    }
}

impl<R> Queue<R> {
    /// The next request, if one comes in time. It may also return early without one.
    pub fn next_within(&self, limit: Duration) -> Option<R> {
        self.receiver.try_recv().ok().or_else(|| {
            self.has_mail.take_within(limit)?;
            self.receiver.try_recv().ok()
        })
    }
}
