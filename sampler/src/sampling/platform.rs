//! What the sampler needs of an operating system, besides its [clocks](ThreadClocks).

use std::sync::{Arc, Mutex};

use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;

use super::answers::Answers;
use super::collector::Collector;
use super::requests::Requests;
use super::thread_clocks::ThreadClocks;
use crate::error::SamplerError;

/// Nanoseconds between two rounds of the sampler's thread, at most. A round costs as much as
/// several samples.
pub(crate) const LONGEST_INTERVAL: u64 = 125_000_000;

/// Stops the host's threads for one sampler, and walks their stacks for its collector.
///
/// Only [`new`](Self::new) runs on a thread of the host's. Times are nanoseconds of
/// [`ThreadClocks::monotonic_time`].
pub(crate) trait Platform: Sized + Send + 'static {
    /// All that runs while the sampler is collecting. Dropping it stops the samples.
    type Session: Send;

    /// Whether threads write their own samples into the inbox. If not, it needs no buffers.
    const FILLS_INBOX: bool;

    /// The clocks, or why no sampler can run here.
    fn clocks() -> Result<&'static dyn ThreadClocks, SamplerError>;

    /// Runs before `main`, whether or not a sampler will start.
    fn prepare_process();

    /// Has a forked child's run start once the child computes. Runs in its fork handler.
    fn wait_for_work_in_child() {}

    fn new(collector: Arc<Mutex<Collector>>) -> Result<Self, SamplerError>;

    /// Runs first on the sampler's own thread.
    fn enter_own_thread(&mut self);

    fn begin_session(&mut self, requests: &Requests) -> Result<Self::Session, SamplerError>;

    /// Does what is due, and says when to come back. `None` if sampling cannot go on.
    fn work(&mut self, session: &mut Self::Session) -> Option<u64>;

    /// Brings the waits of all threads up to date. `caller` is waiting for the sampler, and counts
    /// as running.
    fn look_at_all(&mut self, session: &mut Self::Session, caller: ThreadId);

    /// Follows a thread that the session has reported as new.
    fn note_thread_start(&mut self, session: &mut Self::Session, thread: ThreadId);

    /// The present stack of every thread. `callers_guests` are the frames of the deferred runtimes
    /// of `caller`, if those could tell them.
    fn take_all_stacks(
        &mut self,
        caller: ThreadId,
        callers_guests: Option<Vec<RawFrame>>,
    ) -> Answers;
}
