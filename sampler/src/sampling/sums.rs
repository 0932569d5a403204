//! Sums samples per thread name and stack, and names them for a profile.

use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use stackspy_report::model::{FrameId, Recording, Sample, path};
use stackspy_report::{Metric, StackTraceEntry};
use stackspy_stacks::symbols::Namer;
use stackspy_stacks::{Mark, RawFrame};

use super::linux::threads::{ThreadId, ThreadName};
use crate::ThreadStack;

/// Further distinct stacks share a row.
const MOST_STACKS: usize = 1 << 18;

#[derive(Clone)]
struct Sum {
    hash: u64,
    thread: Arc<str>,
    stack: Arc<[RawFrame]>,
    samples: u64,
    nanoseconds: u64,
}

#[derive(Clone, Default)]
pub(super) struct Sums {
    table: HashTable<Sum>,
    hasher: DefaultHashBuilder,
}

impl Sums {
    pub(super) fn add(
        &mut self,
        thread: &Arc<str>,
        stack: &[RawFrame],
        samples: u64,
        nanoseconds: u64,
    ) {
        const OVERFLOW: &[RawFrame] = &[RawFrame::mark(Mark::Overflow)];
        let words = RawFrame::words(stack);
        let hash = self.hasher.hash_one((thread, words));
        let is_same = |sum: &Sum| sum.thread == *thread && RawFrame::words(&sum.stack) == words;
        if let Some(sum) = self.table.find_mut(hash, is_same) {
            sum.samples += samples;
            sum.nanoseconds += nanoseconds;
        } else if self.table.len() >= MOST_STACKS && stack != OVERFLOW {
            self.add(&"other threads".into(), OVERFLOW, samples, nanoseconds);
        } else {
            let sum =
                Sum { hash, thread: thread.clone(), stack: stack.into(), samples, nanoseconds };
            self.table.insert_unique(hash, sum, |sum| sum.hash);
        }
    }

    /// Adds the samples of `other`, each with `guest` behind its own frames.
    pub(super) fn add_all(&mut self, other: &Self, guest: &[RawFrame]) {
        for sum in &other.table {
            self.add(&sum.thread, &[&sum.stack, guest].concat(), sum.samples, sum.nanoseconds);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    pub(super) fn nanoseconds(&self) -> u64 {
        self.table.iter().map(|sum| sum.nanoseconds).sum()
    }
}

/// A profile before its frames are named.
pub(super) struct Unnamed {
    pub(super) blank: Recording,
    pub(super) sums: Sums,
    pub(super) stack_limit: usize,
}

impl Unnamed {
    pub(super) fn named(self) -> Recording {
        let mut recording = self.blank;
        let mut namer = Namer::new();
        recording.samples.extend(self.sums.table.iter().map(|sum| {
            Sample {
                stack: namer.sampled_stack(&sum.stack, self.stack_limit),
                thread: Some(sum.thread.clone()),
                values: [(Metric::Samples, sum.samples), (Metric::Nanoseconds, sum.nanoseconds)]
                    .into_iter()
                    .collect(),
            }
        }));
        let (frames, hint) = namer.finish();
        for sample in &mut recording.samples {
            let full =
                sample.thread.as_deref().and_then(|name| test_name(name, &sample.stack, &frames));
            sample.thread = full.map(Arc::from).or(sample.thread.take());
        }
        recording.frames = frames;
        recording.facts.notes.extend(hint);
        recording
    }
}

/// libtest names a thread after its test, and the system cuts that short. The rest is in the stack.
fn test_name(cut: &str, stack: &[FrameId], frames: &[StackTraceEntry]) -> Option<String> {
    let mut outermost_first = stack.iter().rev().filter(|_| cut.len() == ThreadName::MOST_BYTES);
    outermost_first.find_map(|&id| {
        let (_, inside_crate) = frames[id as usize].name().split_once("::")?;
        (inside_crate.starts_with(cut) && !path::is_closure(inside_crate))
            .then(|| inside_crate.to_owned())
    })
}

/// One thread's answer to a request, or the lack of one.
pub(super) struct Answer {
    pub(super) thread: ThreadId,
    pub(super) name: String,
    pub(super) stack: Option<Vec<RawFrame>>,
}

pub(super) struct Answers {
    pub(super) blank: Recording,
    pub(super) answers: Vec<Answer>,
    pub(super) stack_limit: usize,
}

impl Answers {
    pub(super) fn named(self) -> Vec<ThreadStack> {
        let mut namer = Namer::new();
        let name =
            |answer: &Answer| Some(namer.sampled_stack(answer.stack.as_ref()?, self.stack_limit));
        let stacks: Vec<_> = self.answers.iter().map(name).collect();
        let recording = Recording { frames: namer.finish().0, ..self.blank };
        let visible = recording.visible_frames();
        let stack = |(answer, stack): (Answer, Option<Vec<FrameId>>)| ThreadStack {
            id: answer.thread as u64,
            name: answer.name,
            frames: stack.as_deref().map(&visible),
        };
        self.answers.into_iter().zip(stacks).map(stack).collect()
    }
}
