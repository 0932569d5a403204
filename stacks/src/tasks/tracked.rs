//! What a wrapped future holds, and does around each poll.

use std::fmt;
use std::panic::Location;
use std::task::Context;

use stackspy_process::os::ticks;

use super::task::{PollStart, Task};
use super::thread::TrackedPoll;
use super::wait::WrapSite;
use super::wakers::ContextWaker;
use super::{polls, sites, table};
use crate::labels::{self, LabelId, Nesting};
use crate::unwind::Registers;

/// A wrapped future's link to its [`Task`].
pub(crate) struct Tracked {
    wrapped_at: WrapSite,
    /// The waker to poll with; `None` while the future has no task.
    waker: Option<ContextWaker>,
}

impl Tracked {
    #[inline]
    pub(crate) fn new(wrapped_at: &'static Location<'static>, labels: LabelId) -> Self {
        let wrapped_at = WrapSite(wrapped_at);
        let waker = if table::are_tracked() { Self::add_task(wrapped_at, labels) } else { None };
        Self { wrapped_at, waker }
    }

    #[inline(never)]
    fn add_task(wrapped_at: WrapSite, labels: LabelId) -> Option<ContextWaker> {
        ContextWaker::of_new(Task::new(wrapped_at, labels, ticks()))
    }

    /// Calls `poll_future` once, which says whether the future is ready. This is never inlined: stacks
    /// are cut at its frame.
    #[inline(never)]
    pub(crate) fn poll(
        &mut self,
        nesting: Nesting,
        began: u64,
        context: &mut Context<'_>,
        poll_future: &mut dyn FnMut(&mut Context<'_>) -> bool,
    ) {
        let _timed = polls::begin(began);
        let on_thread = TrackedPoll::begin();
        let (thread, depth) = (on_thread.thread(), on_thread.depth());
        let start = PollStart { at: began, thread, depth, nesting, labels: labels::current_id() };
        if !self.begin_poll(start) {
            poll_future(context);
            return;
        }
        let mut end = PollEnd { tracked: self, is_ready: false };
        if let Some(waker) = &mut end.tracked.waker {
            end.is_ready = waker.lend(context.waker(), poll_future);
        }
    }

    /// Tells the task of a poll, and says whether there is a task.
    fn begin_poll(&mut self, start: PollStart) -> bool {
        let begin = |waker: &Option<ContextWaker>| {
            table::with(waker.as_ref()?.task(), |task, sums| task.begin_poll(start, sums))
        };
        // A future that is older than the profile is followed from here on.
        let ready_since = begin(&self.waker).or_else(|| {
            self.waker
                .take()
                .into_iter()
                .for_each(|of_ended_profile| of_ended_profile.end(|_, _| ()));
            self.waker = ContextWaker::of_new(Task::found_in_poll(self.wrapped_at, start.at));
            begin(&self.waker)
        });
        if let Some(ready_since) = ready_since.filter(|_| start.depth == 0) {
            polls::charge_delay(ready_since);
        }
        ready_since.is_some()
    }

    /// Ends the task of a future that is dropped before it is ready.
    #[inline(never)]
    fn abandon(waker: ContextWaker) {
        let dropped_at =
            if table::are_tracked() { sites::capture(&Registers::here()) } else { None };
        waker.end(|task, sums| task.abandon(ticks(), dropped_at, sums));
    }
}

/// Tells the task that its poll has ended, also if the future panics.
struct PollEnd<'a> {
    tracked: &'a mut Tracked,
    is_ready: bool,
}

impl Drop for PollEnd<'_> {
    fn drop(&mut self) {
        let now = ticks();
        if let Some(waker) = self.tracked.waker.take_if(|_| self.is_ready) {
            waker.end(|task, sums| task.complete(now, sums));
        } else if let Some(waker) = &self.tracked.waker {
            table::with(waker.task(), |task, sums| task.suspend(now, sums));
        }
    }
}

impl Drop for Tracked {
    #[inline]
    fn drop(&mut self) {
        if let Some(waker) = self.waker.take() {
            Self::abandon(waker);
        }
    }
}

impl fmt::Debug for Tracked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracked").field("wrapped_at", self.wrapped_at.0).finish_non_exhaustive()
    }
}
