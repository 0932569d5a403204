//! Sums samples per key and stack, and names them for a profile.

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::Duration;

use stackspy_model::time_axis::TimeAxis;
use stackspy_model::timeline::History;
use stackspy_model::{FrameId, Metric, Recording, Sample, StackTraceEntry, WaitKind, path};
use stackspy_process::room;
use stackspy_report::text::Number;
use stackspy_stacks::labels::LabelId;
use stackspy_stacks::store::{Bucket, BucketId, Buckets, Stacks};
use stackspy_stacks::symbols::Namer;
use stackspy_stacks::{Mark, RawFrame};

use super::thinning;
use super::thread_name::ThreadName;

/// Samples, and the time that they stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Amount {
    pub(super) samples: u64,
    pub(super) nanoseconds: u64,
}

impl Amount {
    /// The amount's numbers, in the order of [`METRICS`].
    fn numbers(self) -> [u64; 2] {
        [self.samples, self.nanoseconds]
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.nanoseconds += other.nanoseconds;
    }
}

/// What samples are told apart by, besides their stack.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SampleKey {
    /// The thread's name.
    pub(super) thread: Arc<str>,
    pub(super) labels: LabelId,
    pub(super) wait: Option<WaitKind>,
    pub(super) is_in_kernel: bool,
}

impl SampleKey {
    pub(super) fn of_thread(name: &str) -> Self {
        Self { thread: name.into(), labels: LabelId::NONE, wait: None, is_in_kernel: false }
    }
}

pub(super) type Axis = TimeAxis<2>;
pub(super) const METRICS: [Metric; 2] = [Metric::Samples, Metric::Nanoseconds];

/// The most buckets of a sampler. Further pairs of a key and a stack share a row.
const MOST_BUCKETS: usize = 1 << 20;

/// What the stacks of a bounded report may take. With their names and a page of them, that comes to
/// less than 30 MiB.
const BOUNDED_REPORT_BYTES: u64 = 12 << 20;
/// What they may take however little memory is left. The report of a heap must not wait for more.
const SMALLEST_REPORT_BYTES: u64 = 1 << 20;

/// How many of a sampler's stacks a report has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// All, unless a limit on memory leaves no room for them.
    Whole,
    /// As many as fit into a bounded memory, with the others [thinned out](thinning).
    Bounded,
    /// One for each thread and label, which has the time of them all.
    Sums,
}

pub(super) struct SampleSums {
    buckets: Buckets<SampleKey>,
    amounts: Vec<Amount>,
}

impl Default for SampleSums {
    fn default() -> Self {
        Self {
            buckets: Buckets::with_reports_of_at_most(SMALLEST_REPORT_BYTES),
            amounts: Vec::new(),
        }
    }
}

impl SampleSums {
    pub(super) fn add(&mut self, key: SampleKey, stack: &[RawFrame], amount: Amount) {
        self.add_to(amount, |buckets| buckets.intern(stack, key));
    }

    /// Adds a sample whose guest frames are yet to come, and says where.
    pub(super) fn add_waiting(
        &mut self,
        key: SampleKey,
        stack: &[RawFrame],
        amount: Amount,
    ) -> BucketId {
        // Amounts are moved one by one, so threads can share their waiting buckets.
        self.add_to(amount, |buckets| buckets.intern_waiting(stack, key, 0))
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
        intern: impl FnOnce(&mut Buckets<SampleKey>) -> BucketId,
    ) -> BucketId {
        let bucket = if self.amounts.len() < MOST_BUCKETS {
            intern(&mut self.buckets)
        } else {
            self.buckets.overflow(SampleKey::of_thread("other threads"))
        };
        self.amounts.resize(self.buckets.all().len(), Amount::default());
        self.amounts[bucket.0 as usize] += amount;
        bucket
    }

    pub(super) fn nanoseconds(&self) -> u64 {
        self.amounts.iter().map(|amount| amount.nanoseconds).sum()
    }

    /// Each bucket's amount, with the time that no sample could place in a bucket of its own.
    fn with_unplaced(&mut self, unplaced: u64) -> Vec<Amount> {
        let (stack, key) = ([RawFrame::mark(Mark::NotSampled)], SampleKey::of_thread("unknown"));
        let bucket = self.add_to(Amount::default(), |buckets| buckets.intern(&stack, key));
        let mut amounts = self.amounts.clone();
        amounts[bucket.0 as usize].nanoseconds += unplaced;
        amounts
    }

    /// Adds a reading to the time axis. What is yet to move, or to be placed, is left for later.
    pub(super) fn read_into(&self, axis: &mut Axis, at: Duration, resident: u64) {
        let stacks = self.buckets.stacks();
        let settled = self.buckets.all().iter().zip(&self.amounts).map(|(bucket, amount)| {
            if stacks.is_waiting(bucket.stack) { [0; 2] } else { amount.numbers() }
        });
        axis.add(at, resident, settled);
    }

    /// A copy of the sums. They are the last reading of the time axis, if that has any.
    pub(super) fn unnamed(
        &mut self,
        mut blank: Recording,
        unplaced: u64,
        axis: Option<(Axis, Duration)>,
        (stack_limit, detail): (usize, Detail),
    ) -> Unnamed {
        let mut amounts = self.with_unplaced(unplaced);
        let representatives = self.representatives(&amounts, detail);
        let representative =
            |bucket| representatives.as_ref().map_or(bucket, |all| all[bucket] as usize);
        let mut histories = Vec::new();
        if let Some((mut axis, now)) = axis {
            axis.add(now, 0, self.amounts.iter().map(|amount| amount.numbers()));
            axis.join_buckets(representative);
            let (timeline, by_bucket) = axis.timeline();
            (blank.timeline, histories) = (Some(timeline), by_bucket);
        }
        let mut joined = 0;
        for bucket in (0..amounts.len()).filter(|&bucket| representative(bucket) != bucket) {
            let amount = std::mem::take(&mut amounts[bucket]);
            amounts[representative(bucket)] += amount;
            joined += 1;
        }
        histories.resize(amounts.len(), History::new());
        let rows = self.buckets.all().iter().zip(amounts).zip(histories);
        let rows = rows.filter(|((_, amount), _)| amount.numbers() != [0; 2]);
        let rows = rows.map(|((bucket, amount), history)| (bucket.clone(), amount, history));
        let mut rows: Vec<_> = rows.collect();
        if joined == 0 {
            return Unnamed { blank, stacks: self.buckets.stacks().clone(), rows, stack_limit };
        }
        blank.facts.notes.push(format!(
            "to save memory, {} light stacks of {} have given their time to others like them, picked at \
             random. Totals, threads, labels and heavy stacks are as recorded.",
            Number::Count(joined),
            Number::Count(joined + rows.len() as u64),
        ));
        let stacks =
            self.buckets.stacks().only(rows.iter_mut().map(|(bucket, ..)| &mut bucket.stack));
        Unnamed { blank, stacks, rows, stack_limit }
    }

    /// For each bucket, the one that stands for it; `None` if the report can have them all.
    fn representatives(&self, amounts: &[Amount], detail: Detail) -> Option<Vec<u32>> {
        let whole = self.buckets.report_bytes();
        // Half of what can be spared is left for names, and for other reports.
        let spare =
            || room::spare_bytes().map_or(u64::MAX, |bytes| (bytes / 2).max(SMALLEST_REPORT_BYTES));
        let allowed = match detail {
            Detail::Sums => 0,
            _ if whole <= SMALLEST_REPORT_BYTES => return None,
            Detail::Whole => spare(),
            Detail::Bounded => spare().min(BOUNDED_REPORT_BYTES),
        };
        if whole <= allowed {
            return None;
        }
        let most = (amounts.len() as u64 * allowed / whole) as usize;
        let stacks = self.buckets.all().iter().zip(amounts);
        Some(thinning::representatives(
            stacks.map(|(it, amount)| (&it.key, amount.nanoseconds)),
            most,
        ))
    }
}

/// A profile before its frames are named.
pub(super) struct Unnamed {
    blank: Recording,
    stacks: Stacks,
    rows: Vec<(Bucket<SampleKey>, Amount, History)>,
    stack_limit: usize,
}

impl Unnamed {
    pub(super) fn named(self) -> Recording {
        let mut recording = self.blank;
        let mut namer = Namer::new(&self.stacks);
        recording.samples.extend(self.rows.into_iter().map(|(bucket, amount, history)| Sample {
            stack: namer.sampled_stack(bucket.stack, self.stack_limit),
            exact_frames: None,
            thread: Some(bucket.key.thread),
            labels: bucket.key.labels.labels(),
            wait: bucket.key.wait,
            is_in_kernel: bucket.key.is_in_kernel,
            oldest_ns: 0,
            values: METRICS.into_iter().zip(amount.numbers()).collect(),
            history,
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
