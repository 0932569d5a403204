//! What every instrument hands over: named stacks with their numbers.

use std::collections::BTreeSet;

use hashbrown::HashMap;

use crate::facts::{Extent, Facts, Kind};
use crate::frame_table::{FrameId, FrameTable};
use crate::labels::{LabelSet, LabelTotals, TotalsByLabels};
use crate::latencies::Latencies;
use crate::polls::Polls;
use crate::scan::Scan;
use crate::sum::SaturatingSum;
use crate::timeline::{History, Timeline};
use crate::{Metric, Presentation, Selection, StackTraceEntry, Values, WaitKind};

/// One distinct stack and what it weighs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The frames, innermost first, with nothing excluded yet.
    pub stack: Vec<FrameId>,
    /// How many of the frames were recorded, if the others are an estimate: those of a like stack that
    /// was drawn at random.
    pub exact_frames: Option<u32>,
    /// The thread's name, if the recording tells threads apart.
    pub thread: Option<std::sync::Arc<str>>,
    /// The labels that the thread had entered.
    pub labels: LabelSet,
    /// What a blocked thread waited for, or a future unless the stack tells that.
    pub wait: Option<WaitKind>,
    /// Whether this is CPU time in the kernel, as for a system call or a page fault.
    pub is_in_kernel: bool,
    /// The age of the oldest of the futures that are alive here; 0 if it is not known.
    pub oldest_ns: u64,
    /// What the stack weighs in each metric.
    pub values: Values,
    /// How the values divide over the recording's timeline.
    pub history: History,
}

impl Sample {
    /// Whether a frame of the stack is there only as an estimate.
    pub fn is_estimated(&self, frame: FrameId) -> bool {
        self.exact_frames
            .is_some_and(|exact| self.stack.iter().take(exact as usize).all(|&id| id != frame))
    }
}

/// The contents of a profile.
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// What is known besides the stacks.
    pub facts: Facts,
    /// Every distinct frame.
    pub frames: Vec<StackTraceEntry>,
    /// Every stack.
    pub samples: Vec<Sample>,
    /// The steps of time, for live heaps and samples that have a time axis.
    pub timeline: Option<Timeline>,
    /// What is known of each label besides its stacks. Only recordings of all threads have any.
    pub label_totals: TotalsByLabels,
    /// The scans of a live heap. A sum of processes has several for one moment.
    pub scans: Vec<Scan>,
    /// The polls of futures, if any were timed.
    pub polls: Option<Polls>,
    /// What the slow and the usual futures of an `async` recording waited for.
    pub latencies: Latencies,
    /// Which frames make a context.
    pub selection: Selection,
    /// How to print the recording.
    pub presentation: Presentation,
}

impl Recording {
    /// The sums over all stacks.
    pub fn totals(&self) -> Values {
        self.samples.iter().map(|sample| &sample.values).sum()
    }

    /// The CPU time that is known to have been spent in the kernel.
    pub fn kernel_nanoseconds(&self) -> u64 {
        let in_kernel = self.samples.iter().filter(|sample| sample.is_in_kernel);
        in_kernel.map(|sample| sample.values.get(Metric::Nanoseconds)).saturating_sum()
    }

    /// What stacks are weighed by where there is room for only one metric.
    pub fn metric(&self) -> Metric {
        let has_decimals = self.facts.kind == Kind::Folded
            && self.samples.iter().any(|sample| sample.values.get(Metric::Millionths) > 0);
        let main = if has_decimals { Metric::Millionths } else { self.facts.kind.main_metric() };
        self.presentation
            .metric
            .or(self.facts.default_metric.filter(|_| !has_decimals))
            .unwrap_or(main)
    }

    /// Has reports show a column. Its values become those of the one metric that has its unit.
    pub fn choose_column(&mut self, index: usize) {
        let (metric, size) =
            self.facts.columns.all[index].conversion().unwrap_or((Metric::Samples, 1));
        for sample in &mut self.samples {
            sample.values.keep_only_columns();
            sample.values.add(metric, sample.values.column(index).saturating_mul(size));
        }
        (self.facts.columns.chosen, self.facts.default_metric) = (index, Some(metric));
        self.presentation.metric = None;
    }

    /// Gives whole weights in millionths too, to add them to others that have decimals, or compare.
    pub fn add_decimals(&mut self) {
        for Sample { values, .. } in &mut self.samples {
            if values.get(Metric::Millionths) == 0 {
                values
                    .add(Metric::Millionths, values.get(Metric::Samples).saturating_mul(1_000_000));
            }
        }
    }

    /// Takes the standard library's table of threads out of what a process has left alive. That
    /// table is never freed, and is no leak.
    pub fn forget_thread_table(&mut self) {
        if self.facts.extent != Extent::Process {
            return;
        }
        let makes_table =
            |frame: &StackTraceEntry| frame.name().contains("::thread_info::set_current_info");
        let makes_table: Vec<bool> = self.frames.iter().map(makes_table).collect();
        for sample in &mut self.samples {
            if sample.stack.iter().any(|&id| makes_table[id as usize]) {
                sample.values = sample.values.without(&[Metric::LiveBlocks, Metric::LiveBytes]);
            }
        }
    }

    /// A copy that has other samples, and no scans.
    #[must_use]
    pub fn with_samples(&self, samples: Vec<Sample>) -> Self {
        Self {
            facts: self.facts.clone(),
            frames: self.frames.clone(),
            samples,
            timeline: self.timeline.clone(),
            label_totals: self.label_totals.clone(),
            scans: Vec::new(),
            polls: self.polls.clone(),
            latencies: self.latencies.clone(),
            selection: self.selection.clone(),
            presentation: self.presentation.clone(),
        }
    }

    /// The stacks that are no sample's: those of scans, long polls and latencies.
    pub fn other_stacks_mut(&mut self) -> impl Iterator<Item = &mut Vec<FrameId>> {
        let of_scans = self.scans.iter_mut().flat_map(|scan| &mut scan.stacks);
        let long_polls = self.polls.iter_mut().flat_map(|polls| &mut polls.long);
        of_scans.chain(long_polls.map(|polls| &mut polls.stack)).chain(&mut self.latencies.stacks)
    }

    /// Gives each frame of each stack a new id.
    pub fn renumber_frames(&mut self, mut new_id: impl FnMut(FrameId) -> FrameId) {
        for id in self.samples.iter_mut().flat_map(|sample| &mut sample.stack) {
            *id = new_id(*id);
        }
        for id in self.other_stacks_mut().flatten() {
            *id = new_id(*id);
        }
    }

    /// Moves the frames into `table`, which the stacks refer to from then on.
    pub fn move_frames_to(&mut self, table: &mut FrameTable) {
        let frames = std::mem::take(&mut self.frames);
        let ids = Vec::from_iter(frames.iter().map(|frame| table.intern(frame)));
        self.renumber_frames(|id| ids[id as usize]);
    }

    /// Forgets the frames that no stack has.
    pub fn drop_unused_frames(&mut self) {
        let old = std::mem::take(&mut self.frames);
        let (mut used, mut ids) = (Vec::new(), HashMap::new());
        self.renumber_frames(|id| {
            *ids.entry(id).or_insert_with(|| {
                used.push(old[id as usize].clone());
                used.len() as FrameId - 1
            })
        });
        self.frames = used;
    }

    /// Adds the scans, polls and latencies of a recording whose frames are in the same table.
    pub fn take_other_stacks_of(&mut self, other: &mut Self) {
        self.scans.append(&mut other.scans);
        self.latencies.add(std::mem::take(&mut other.latencies));
        match (&mut self.polls, other.polls.take()) {
            (Some(polls), Some(more)) => polls.add(more),
            (Some(_), None) => {}
            (None, polls) => self.polls = polls,
        }
    }

    /// Adds the polls of a recording of the same run, which has nothing else.
    pub fn add_polls_of(&mut self, mut other: Self) {
        if !other.frames.is_empty() {
            let mut table = FrameTable::default();
            self.move_frames_to(&mut table);
            other.move_frames_to(&mut table);
            self.frames = table.into_frames();
        }
        self.take_other_stacks_of(&mut other);
        other.facts.notes.retain(|note| !self.facts.notes.contains(note));
        self.facts.notes.append(&mut other.facts.notes);
        self.facts.naming = self.facts.naming.take().or(other.facts.naming);
    }

    /// The frame with this id.
    pub fn frame(&self, id: FrameId) -> &StackTraceEntry {
        &self.frames[id as usize]
    }

    /// For each frame, the id of the first one that has the same `key`.
    pub fn classes<'a, K: std::hash::Hash + Eq>(
        &'a self,
        key: impl Fn(&'a StackTraceEntry) -> K,
    ) -> Vec<FrameId> {
        let mut first = HashMap::new();
        (0..).zip(&self.frames).map(|(id, frame)| *first.entry(key(frame)).or_insert(id)).collect()
    }

    /// Takes the CPU time or the bytes of each label from another recording of the same run.
    pub fn add_label_totals_of(&mut self, other: &Self) {
        if other.samples.iter().all(|sample| sample.labels.is_empty()) {
            return;
        }
        for sample in &other.samples {
            let totals = LabelTotals::of(other.facts.kind, &sample.values);
            self.label_totals.of(sample.labels.clone()).add(&totals);
        }
        self.add_label_totals_of_steps(other);
    }

    /// The keys of all labels.
    pub fn label_keys(&self) -> BTreeSet<&str> {
        let sets = self.samples.iter().map(|sample| &sample.labels);
        let sets = sets.chain(self.label_totals.0.keys().map(|key| &key.labels));
        let long_polls = self.polls.iter().flat_map(|polls| &polls.long);
        let sets = sets.chain(long_polls.map(|polls| &polls.labels));
        sets.flat_map(|labels| labels.pairs().map(|(key, _)| key)).collect()
    }

    /// Keeps only the work that was done under labels which pass.
    pub fn retain_labels(&mut self, passes: impl Fn(&LabelSet) -> bool) {
        let steps = self.timeline.iter_mut().flat_map(|timeline| &mut timeline.steps);
        for totals in steps.map(|step| &mut step.label_totals).chain([&mut self.label_totals]) {
            totals.0.retain(|key, _| passes(&key.labels));
        }
        self.polls.iter_mut().for_each(|polls| polls.retain(|long| passes(&long.labels)));
        self.latencies.classes.retain(|class| passes(&class.key.labels));
        self.retain_stacks(|sample| passes(&sample.labels));
    }

    /// Keeps only the stacks that pass.
    pub fn retain_samples(&mut self, passes: impl Fn(&Sample) -> bool) {
        // These are kept by label, and by nothing else that a sample has.
        (self.polls, self.latencies) = Default::default();
        self.retain_stacks(passes);
    }

    fn retain_stacks(&mut self, passes: impl Fn(&Sample) -> bool) {
        self.samples.retain(passes);
        // None of what follows is kept by thread or by label.
        (self.facts.frees, self.facts.resident) = (0, None);
        self.scans.clear();
        for step in self.timeline.iter_mut().flat_map(|timeline| &mut timeline.steps) {
            step.lighter_stacks = Values::default();
        }
    }
}
