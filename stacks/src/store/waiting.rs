//! What waits for a deferred runtime's next safe point. Runs in the allocator hook.
//!
//! An instrument counts an event at once, in a [waiting bucket](super::Buckets::intern_waiting),
//! and moves it when the guest's frames come. So totals are right at all times, and what is still
//! there in a report reads `[guest stack unknown]`.

use super::BucketId;
use crate::{Mark, RawFrame};

/// Stands in for the frames of a runtime that supplied none.
pub const NEVER_SUPPLIED: &[RawFrame] = &[RawFrame::mark(Mark::GuestUnknown)];

const MOST_WAITING: usize = 1 << 14;

/// Waiting buckets, each with what its instrument will have to move.
pub struct Waiting<T>(Vec<(BucketId, T)>);

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Waiting<T> {
    /// Lists one more bucket.
    pub fn add(&mut self, bucket: BucketId, item: T) {
        self.0.push((bucket, item));
    }

    /// What is listed for a bucket.
    pub fn get_mut(&mut self, bucket: BucketId) -> Option<&mut T> {
        self.0.iter_mut().rfind(|(listed, _)| *listed == bucket).map(|(_, item)| item)
    }

    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether so much waits that it is time to resolve it with [`NEVER_SUPPLIED`].
    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_WAITING
    }

    /// Empties the list into `transfer`, which moves each item to its
    /// [completed](super::Buckets::complete) bucket.
    pub fn resolve(&mut self, mut transfer: impl FnMut(BucketId, T)) {
        self.0.drain(..).for_each(|(bucket, item)| transfer(bucket, item));
    }
}
