//! Labels for work that is suspended and resumed, perhaps on another thread.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::nesting::Nesting;
use super::{LabelId, LabelState, Labels, entries};
use crate::tasks::{self, Tracked};

/// One entry of labels that is made of several active periods, such as the polls of a future. It is
/// counted when it is dropped.
#[derive(Debug)]
pub struct Resumable {
    labels: Labels,
    /// The labels that the thread was under when the last active period began.
    around: LabelId,
    /// When the first active period began, in ticks; 0 if nothing recorded entries then.
    began: Option<u64>,
    /// When the last active period ended.
    left: u64,
    /// The ticks of all active periods.
    busy: u64,
}

/// One active period of a [`Resumable`], which labels its thread until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct ActivePeriod {
    outer: LabelState,
    began: u64,
}

impl Resumable {
    /// An entry that has not begun.
    #[inline]
    pub fn new(labels: Labels) -> Self {
        Self { labels, around: LabelId::NONE, began: None, left: 0, busy: 0 }
    }

    /// The labels of `outer` and then this entry's, for work that is part of the entry.
    pub fn pass_on(&self, outer: Labels) -> Labels {
        Labels { all: outer.all.and(self.labels.all), own: LabelId::NONE }
    }

    /// Adds a label for later active periods, and for the entry.
    pub fn add(&mut self, key: &str, value: &str) {
        self.labels = self.labels.with(key, value);
    }

    /// Begins an active period, and labels this thread.
    #[inline]
    pub fn resume(&mut self) -> ActivePeriod {
        let period =
            ActivePeriod { outer: LabelState::enter(self.labels.all), began: entries::now() };
        self.began.get_or_insert(period.began);
        self.around = period.outer.labels();
        period
    }

    /// Ends an active period.
    #[inline]
    pub fn suspend(&mut self, period: ActivePeriod) {
        if period.began != 0 {
            self.left = entries::now();
            self.busy += self.left.saturating_sub(period.began);
        }
    }

    /// The entry's own labels, and those around its last active period.
    #[inline(never)]
    fn nesting(&self) -> Nesting {
        Nesting { entered: self.labels.own, outer: self.labels.outer(self.around) }
    }

    /// Counts the entry as having ended with its last active period.
    #[inline]
    pub fn finish(&mut self) {
        if let Some(began @ 1..) = self.began.replace(0) {
            let elapsed = self.left.saturating_sub(began);
            entries::count(
                self.labels.of_entry(self.around, elapsed),
                elapsed,
                elapsed.saturating_sub(self.busy),
            );
        }
    }
}

impl Drop for Resumable {
    /// Work that is given up has waited until now.
    #[inline]
    fn drop(&mut self) {
        if matches!(self.began, Some(1..)) {
            self.left = entries::now();
            self.finish();
        }
    }
}

impl Drop for ActivePeriod {
    #[inline]
    fn drop(&mut self) {
        self.outer.restore();
    }
}

/// A future that runs inside labels. See [`Labels::wrap`].
///
/// The future is one entry, from its first poll until it completes or is dropped.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is polled"]
pub struct Labelled<F> {
    /// This field is declared first, so that it still finds the future's wakers when it is dropped.
    task: Tracked,
    future: F,
    entry: Resumable,
}

impl Labels {
    /// Labels `future` on whichever thread polls it, and nothing between polls.
    ///
    /// With `STACKSPY=async`, reports tell where the future waits.
    #[inline]
    #[track_caller]
    pub fn wrap<F: Future>(&self, future: F) -> Labelled<F> {
        wrap_at(Location::caller(), *self, future)
    }
}

/// Wraps a future in the labels that this thread is inside, if there are any.
///
/// A task that is spawned so belongs to its request, and `STACKSPY=async` tells where it waits.
///
/// ```
/// # use stackspy_stacks::labels as stackspy;
/// # mod tokio { pub fn spawn(_: impl Future) {} }
/// # async fn send_receipt() {}
/// tokio::spawn(stackspy::wrap(send_receipt()));
/// ```
#[inline]
#[track_caller]
pub fn wrap<F: Future>(future: F) -> Labelled<F> {
    Labels::current().wrap(future)
}

/// Like [`Labels::wrap`], for a caller that wraps on behalf of the user's line at `place`.
#[inline]
pub fn wrap_at<F: Future>(
    place: &'static Location<'static>,
    labels: Labels,
    future: F,
) -> Labelled<F> {
    Labelled { task: Tracked::new(place, labels.all.id()), future, entry: Resumable::new(labels) }
}

impl<F: Future> Future for Labelled<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: Nothing moves the future out of this type, which is `Unpin` only if that is.
        let (task, future, entry) = unsafe {
            let Self { task, future, entry } = self.get_unchecked_mut();
            (task, Pin::new_unchecked(future), entry)
        };
        let period = entry.resume();
        // Whoever tracks futures also counts entries, so while nothing records, one test is enough.
        let result = if period.began != 0 && tasks::are_tracked() {
            // The closure borrows only these variables, so the other branch keeps its own in registers.
            let (mut future, mut result) = (future, Poll::Pending);
            task.poll(entry.nesting(), period.began, context, &mut |context| {
                result = future.as_mut().poll(context);
                result.is_ready()
            });
            result
        } else {
            future.poll(context)
        };
        entry.suspend(period);
        if result.is_ready() {
            entry.finish();
        }
        result
    }
}
