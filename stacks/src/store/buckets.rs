//! Numbers the things that an instrument keeps sums for. Runs in the allocator hook.

use std::hash::Hash;

use stackspy_model::Interner;
use stackspy_process::room::ReportCost;

use super::{StackId, StackStore, Stacks};
use crate::RawFrame;

/// An index into [`Buckets::all`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BucketId(pub u32);

/// A stack, and whatever else an instrument tells its events apart by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bucket<K> {
    /// The stack.
    pub stack: StackId,
    /// What else tells the bucket apart, such as the thread's name.
    pub key: K,
    /// Keeps apart the waiting stacks of threads, each of which has its own safe points.
    waiter: u32,
}

/// A [`StackStore`] with the buckets of its stacks, numbered from 0.
pub struct Buckets<K> {
    store: StackStore,
    all: Interner<Bucket<K>>,
    /// What a report of all buckets takes.
    report_bytes: u64,
    /// The most that the owner lets a report take where memory is short.
    most_report_bytes: u64,
    cost: ReportCost,
}

/// What a bucket takes in a report, with its values and history.
const REPORT_BYTES_OF_BUCKET: u64 = 512;
/// What a raw frame takes in a report, with the functions that are inlined there.
const REPORT_BYTES_OF_FRAME: u64 = 40;

impl<K> Default for Buckets<K> {
    fn default() -> Self {
        Self::with_reports_of_at_most(u64::MAX)
    }
}

impl<K> Buckets<K> {
    /// Buckets whose owner can keep a report to about this many bytes.
    pub fn with_reports_of_at_most(most_report_bytes: u64) -> Self {
        let (store, all, cost) = Default::default();
        Self { store, all, report_bytes: 0, most_report_bytes, cost }
    }

    /// About how many bytes a report of all buckets takes.
    pub fn report_bytes(&self) -> u64 {
        self.report_bytes
    }
}

impl<K: Clone + Eq + Hash> Buckets<K> {
    /// The bucket of a stack, given innermost first.
    pub fn intern(&mut self, frames: &[RawFrame], key: K) -> BucketId {
        let stack = self.store.intern(frames);
        self.id_of(Bucket { stack, key, waiter: 0 })
    }

    /// The bucket of a stack that waits for a deferred runtime. Only `waiter` gets this bucket.
    pub fn intern_waiting(&mut self, frames: &[RawFrame], key: K, waiter: u32) -> BucketId {
        let stack = self.store.intern_waiting(frames);
        self.id_of(Bucket { stack, key, waiter })
    }

    /// The bucket of a stack whose deferred runtimes have told their frames at once.
    pub fn intern_read(&mut self, frames: &[RawFrame], read: &[RawFrame], key: K) -> BucketId {
        let stack = self.store.intern_read(frames, read);
        self.id_of(Bucket { stack, key, waiter: 0 })
    }

    /// The bucket for what waited in another, now that the runtime has supplied its frames.
    pub fn complete(&mut self, waiting: BucketId, supplied: &[RawFrame]) -> BucketId {
        let Bucket { stack, key, .. } = self.get(waiting).clone();
        let stack = self.store.complete(stack, supplied);
        self.id_of(Bucket { stack, key, waiter: 0 })
    }

    /// The bucket for the stacks that there is no room for.
    pub fn overflow(&mut self, key: K) -> BucketId {
        self.id_of(Bucket { stack: StackId::OVERFLOW, key, waiter: 0 })
    }

    /// The bucket with this id.
    pub fn get(&self, id: BucketId) -> &Bucket<K> {
        &self.all()[id.0 as usize]
    }

    /// The buckets so far, by id.
    pub fn all(&self) -> &[Bucket<K>] {
        self.all.values()
    }

    /// The frames of the buckets' stacks.
    pub fn stacks(&self) -> &Stacks {
        self.store.stacks()
    }

    fn id_of(&mut self, bucket: Bucket<K>) -> BucketId {
        let known = self.all().len();
        let index = self.all.intern(bucket);
        if index == known {
            let frames = self.store.last_depth as u64;
            let bytes = REPORT_BYTES_OF_BUCKET + frames * REPORT_BYTES_OF_FRAME;
            self.report_bytes += bytes;
            if self.report_bytes <= self.most_report_bytes {
                self.cost.add(bytes);
            }
        }
        BucketId(index as u32)
    }
}
