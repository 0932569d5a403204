//! Labels of threads and futures. `stackspy` exports the public part.
//!
//! A thread has one number for all that it has entered. The hook and the handler read only that.

mod append_only_map;
mod entries;
mod future;
mod histograms;
mod sets;

use std::fmt;
use std::marker::PhantomData;

use crate::guest::thread::this_thread;
pub use entries::EntryLog;
pub use future::{ActivePeriod, Labelled, Resumable};
pub use sets::LabelId;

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
/// A key keeps its first 256 values apart, and all later ones read `[other]`. Keys and values are
/// cut to 256 bytes. Keys after the first 64 are ignored. After 16,384 distinct combinations of
/// several labels, a new one keeps only its inner part.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Labels {
    all: LabelId,
    /// The labels that were not taken over from a thread. Only these count an entry.
    own: LabelId,
}

impl Labels {
    /// No labels.
    pub const fn new() -> Self {
        Self { all: LabelId::NONE, own: LabelId::NONE }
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
        let label = LabelId::of(key, value);
        let all = self.all.and(label);
        Self { all, own: if self.own == self.all { all } else { self.own.and(label) } }
    }

    /// Labels this thread until the guard is dropped. Across `.await`, use [`wrap`](Self::wrap).
    #[inline]
    pub fn enter(&self) -> LabelGuard {
        LabelGuard { outer: LabelState::enter(self.all), own: self.own, began: entries::now() }
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.all.set().into_iter().flat_map(|set| set.labels.pairs());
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
    own: LabelId,
    /// When the labels were entered, in ticks; 0 if nothing recorded entries then.
    began: u64,
}

impl Drop for LabelGuard {
    #[inline]
    fn drop(&mut self) {
        self.outer.restore();
        if self.began != 0 {
            entries::count(self.own, entries::now().saturating_sub(self.began), 0);
        }
    }
}

/// A thread's labels in the low 16 bits, and above them how many sets it has entered.
#[derive(Clone, Copy, Debug)]
struct LabelState(usize, PhantomData<*const ()>);

impl LabelState {
    const ONE_DEEPER: usize = 1 << u16::BITS;

    /// Adds labels to this thread's, and returns the state before.
    #[inline(always)]
    fn enter(labels: LabelId) -> Self {
        let thread = this_thread();
        if thread.shard() == 0 {
            thread.announce_labels();
        }
        let outer = thread.labels.get();
        let both = LabelId(outer as u16).and(labels);
        let depth = (outer & !(Self::ONE_DEEPER - 1)).wrapping_add(Self::ONE_DEEPER);
        thread.labels.set(depth | usize::from(both.0));
        Self(outer, PhantomData)
    }

    /// Puts the thread back into this state, unless an outer guard has already taken it further
    /// back.
    #[inline(always)]
    fn restore(self) {
        let thread = this_thread();
        if self.0 / Self::ONE_DEEPER < thread.labels.get() / Self::ONE_DEEPER {
            thread.labels.set(self.0);
        }
    }
}

/// The labels of this thread. The allocator hook calls this.
#[inline(always)]
pub fn current() -> LabelId {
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
