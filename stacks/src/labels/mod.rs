//! Labels of threads and futures. `stackspy` exports the public part.
//!
//! A thread has one number for all that it has entered. The hook and the handler read only that.

mod active;
mod append_only_map;
mod candidates;
mod entries;
mod future;
mod histograms;
mod nesting;
mod sets;
mod unseen;

use std::fmt;
use std::marker::PhantomData;

pub(crate) use self::nesting::Nesting;
use crate::guest::thread::this_thread;
pub use active::ActiveLabels;
pub use candidates::Weight;
pub use entries::EntryLog;
pub use future::{ActivePeriod, Labelled, Resumable, wrap, wrap_at};
pub use sets::LabelId;
pub use unseen::{AwaitedLabel, notes_on_unseen};

/// Keys with values, which allocations and samples carry while a thread or future is inside them.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_stacks::{guest, labels::*}}; }
/// # async fn list_users() {}
/// # async fn serve() {
/// let labels = stackspy::Labels::new().with("route", "/users");
/// {
///     let _entered = labels.enter();
///     // All that this thread does here has the label.
/// }
/// labels.wrap(list_users()).await;
/// # }
/// ```
///
/// Labels nest, and of two values for a key the inner one counts. `STACKSPY_BY_LABEL=route` splits
/// a report by a key.
///
/// A key keeps its first 256 values apart. A later one reads `[other]` until it has a 256th of the
/// time or the bytes of that row, and then gets its own. Keys and values are cut to 256 bytes. Keys
/// after the first 64 are ignored. After 16,384 distinct combinations of several labels, a new one
/// keeps only its inner part.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Labels {
    all: ActiveLabels,
    /// The labels that were not taken over from a thread. Only these count an entry.
    own: LabelId,
}

impl Labels {
    /// No labels.
    pub const fn new() -> Self {
        Self { all: ActiveLabels::NONE, own: LabelId::NONE }
    }

    /// The labels that this thread is inside, to pass on to a thread or task that it starts.
    /// Entering them there is no further entry in reports.
    #[inline]
    pub fn current() -> Self {
        Self { all: current(), own: LabelId::NONE }
    }

    /// These labels and one more. Only the first use of a label allocates or locks.
    #[inline]
    pub fn with(self, key: &str, value: &str) -> Self {
        let label = ActiveLabels::of(key, value);
        let all = self.all.and(label);
        Self {
            all,
            own: if self.own == self.all.id() { all.id() } else { self.own.and(label.id()) },
        }
    }

    /// Labels this thread until the guard is dropped. Across `.await`, use [`wrap`](Self::wrap).
    #[inline]
    pub fn enter(&self) -> LabelGuard {
        LabelGuard { outer: LabelState::enter(self.all), labels: *self, began: entries::now() }
    }

    /// What to count an entry under, which began while the thread was under `around`.
    #[inline]
    fn of_entry(&self, around: LabelId, ticks: u64) -> Nesting {
        let entered = ActiveLabels::new(self.own, self.all.ticket()).weigh(Weight::Entry(ticks));
        Nesting { entered, outer: self.outer(around) }
    }

    /// The labels outside an entry that began while the thread was under `around`.
    #[inline]
    fn outer(&self, around: LabelId) -> LabelId {
        let has_taken_over = self.own != self.all.id();
        if has_taken_over { around.and(self.all.id()) } else { around }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.all.id().set().into_iter().flat_map(|set| set.labels.pairs());
        f.debug_map().entries(pairs).finish()
    }
}

/// Labels its thread until it is dropped. See [`Labels::enter`].
///
/// If an outer guard is dropped first, the labels of the inner ones end with it.
#[derive(Debug)]
#[must_use = "the labels end when this is dropped"]
pub struct LabelGuard {
    outer: LabelState,
    labels: Labels,
    /// When the labels were entered, in ticks; 0 if nothing recorded entries then.
    began: u64,
}

impl Drop for LabelGuard {
    #[inline]
    fn drop(&mut self) {
        self.outer.restore();
        if self.began != 0 {
            let elapsed = entries::now().saturating_sub(self.began);
            entries::count(self.labels.of_entry(self.outer.labels(), elapsed), elapsed, 0);
        }
    }
}

/// A thread's [`ActiveLabels`], and above them how many sets it has entered. That number may wrap.
#[derive(Clone, Copy, Debug)]
struct LabelState(u64, PhantomData<*const ()>);

impl LabelState {
    /// The bits of the labels.
    const LABELS: u64 = (1 << ActiveLabels::BITS) - 1;

    #[inline(always)]
    fn labels(self) -> LabelId {
        ActiveLabels::from_word(self.0).id()
    }

    /// Adds labels to this thread's, and returns the state before.
    #[inline(always)]
    fn enter(labels: ActiveLabels) -> Self {
        let thread = this_thread();
        if thread.shard() == 0 {
            thread.announce_labels();
        }
        let outer = thread.labels.get();
        let both = ActiveLabels::from_word(outer).and(labels);
        let depth = (outer | Self::LABELS).wrapping_add(1);
        thread.labels.set(depth | both.word());
        Self(outer, PhantomData)
    }

    /// Puts the thread back into this state, unless an outer guard has already taken it further
    /// back.
    #[inline(always)]
    fn restore(self) {
        let thread = this_thread();
        if ((self.0 | Self::LABELS).wrapping_sub(thread.labels.get()) as i64) < 0 {
            thread.labels.set(self.0);
        }
    }
}

/// The labels of this thread. The allocator hook calls this.
#[inline(always)]
pub fn current() -> ActiveLabels {
    ActiveLabels::from_word(this_thread().labels.get())
}

/// The [`id`](ActiveLabels::id) of [`current`]. Unoptimised, this is quicker.
#[inline(always)]
pub fn current_id() -> LabelId {
    LabelId(this_thread().labels.get() as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guards_that_are_dropped_out_of_order_leave_no_label_behind() {
        let [outer, inner] = ["outer", "inner"].map(|key| Labels::new().with(key, "1").enter());
        assert_eq!(format!("{:?}", Labels::current()), r#"{"inner": "1", "outer": "1"}"#);
        drop(outer);
        drop(inner);
        assert_eq!(Labels::current(), Labels::new());
    }
}
