//! Sums samples per thread name and stack, and names them for a profile.

use std::ops::AddAssign;
use std::sync::Arc;

use stackspy_report::model::{FrameId, Recording, Sample, path};
use stackspy_report::{Metric, StackTraceEntry};
use stackspy_stacks::store::{Bucket, BucketId, Buckets, Stacks};
use stackspy_stacks::symbols::Namer;
use stackspy_stacks::{Mark, RawFrame};

use super::threads::ThreadName;

/// Samples, and the time that they stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub(super) samples: u64,
    pub(super) nanoseconds: u64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.nanoseconds += other.nanoseconds;
    }
}

/// Further pairs of a thread name and a stack share a row.
const MOST_BUCKETS: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Sums {
    /// The key is the thread's name.
    buckets: Buckets<Arc<str>>,
    amounts: Vec<Amount>,
}

impl Sums {
    pub(super) fn add(&mut self, thread: &Arc<str>, stack: &[RawFrame], amount: Amount) {
        self.add_to(amount, |buckets| buckets.intern(stack, thread.clone()));
    }

    /// Adds a sample whose guest frames are yet to come, and says where.
    pub(super) fn add_waiting(
        &mut self,
        thread: &Arc<str>,
        stack: &[RawFrame],
        amount: Amount,
    ) -> BucketId {
        // Amounts are moved one by one, so threads can share their waiting buckets.
        self.add_to(amount, |buckets| buckets.intern_waiting(stack, thread.clone(), 0))
    }

    /// Moves an amount that has waited to the stack that `supplied` completes.
    pub(super) fn complete(&mut self, waiting: BucketId, amount: Amount, supplied: &[RawFrame]) {
        let left = &mut self.amounts[waiting.0 as usize];
        left.samples -= amount.samples;
        left.nanoseconds -= amount.nanoseconds;
        self.add_to(amount, |buckets| buckets.complete(waiting, supplied));
    }

    fn add_to(
        &mut self,
        amount: Amount,
        intern: impl FnOnce(&mut Buckets<Arc<str>>) -> BucketId,
    ) -> BucketId {
        let bucket = if self.amounts.len() < MOST_BUCKETS {
            intern(&mut self.buckets)
        } else {
            self.buckets.overflow("other threads".into())
        };
        self.amounts.resize(self.buckets.all().len(), Amount::default());
        self.amounts[bucket.0 as usize] += amount;
        bucket
    }

    pub(super) fn nanoseconds(&self) -> u64 {
        self.amounts.iter().map(|amount| amount.nanoseconds).sum()
    }

    /// A copy of the sums, with a row for the time that no sample could place.
    pub(super) fn unnamed(
        &mut self,
        blank: Recording,
        unplaced: u64,
        stack_limit: usize,
    ) -> Unnamed {
        let not_sampled = [RawFrame::mark(Mark::NotSampled)];
        let unplaced_bucket = self
            .add_to(Amount::default(), |buckets| buckets.intern(&not_sampled, "unknown".into()));
        let mut rows: Vec<_> =
            self.buckets.all().iter().cloned().zip(self.amounts.clone()).collect();
        rows[unplaced_bucket.0 as usize].1.nanoseconds += unplaced;
        rows.retain(|(_, amount)| amount.samples > 0 || amount.nanoseconds > 0);
        Unnamed { blank, stacks: self.buckets.stacks().clone(), rows, stack_limit }
    }
}

/// A profile before its frames are named.
pub(super) struct Unnamed {
    blank: Recording,
    stacks: Stacks,
    rows: Vec<(Bucket<Arc<str>>, Amount)>,
    stack_limit: usize,
}

impl Unnamed {
    pub(super) fn named(self) -> Recording {
        let mut recording = self.blank;
        let mut namer = Namer::new(&self.stacks);
        recording.samples.extend(self.rows.into_iter().map(|(bucket, amount)| {
            let values =
                [(Metric::Samples, amount.samples), (Metric::Nanoseconds, amount.nanoseconds)];
            Sample {
                stack: namer.sampled_stack(bucket.stack, self.stack_limit),
                thread: Some(bucket.key),
                values: values.into_iter().collect(),
                ..Sample::default()
            }
        }));
        namer.finish(&mut recording);
        for sample in &mut recording.samples {
            let full = sample
                .thread
                .as_deref()
                .and_then(|name| test_name(name, &sample.stack, &recording.frames));
            sample.thread = full.map(Arc::from).or(sample.thread.take());
        }
        recording
    }
}

/// libtest names a thread after its test, and may end it before its whole name is read. The rest is
/// in the stack.
fn test_name(cut: &str, stack: &[FrameId], frames: &[StackTraceEntry]) -> Option<String> {
    let mut outermost_first = stack.iter().rev().filter(|_| cut.len() == ThreadName::MOST_BYTES);
    outermost_first.find_map(|&id| {
        let (_, inside_crate) = frames[id as usize].name().split_once("::")?;
        (inside_crate.starts_with(cut) && !path::is_closure(inside_crate))
            .then(|| inside_crate.to_owned())
    })
}
