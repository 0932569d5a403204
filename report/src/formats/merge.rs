//! Adds up recordings.

use hashbrown::HashMap;
use stackspy_model::labels::LabelSet;
use stackspy_model::{
    FrameId, FrameTable, Kind, Metric, Recording, Sample, Values, WaitKind, move_to_common_axis,
};

const ABOUT_PEAKS: &str = "the peak is the sum of the files' own peaks.";

/// All that tells two samples apart.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SampleKey {
    stack: Vec<FrameId>,
    exact_frames: Option<u32>,
    thread: Option<std::sync::Arc<str>>,
    labels: LabelSet,
    wait: Option<WaitKind>,
    is_in_kernel: bool,
}

/// Adds up recordings of one kind, one at a time, so that only distinct stacks take memory.
#[derive(Clone)]
pub struct Merger {
    merged: Recording,
    names: Vec<String>,
    frames: FrameTable,
    has_decimals: bool,
    stacks: HashMap<SampleKey, StackSum>,
}

#[derive(Clone)]
struct StackSum {
    /// The stack's position in the result.
    position: usize,
    values: Values,
    oldest_ns: u64,
}

impl Merger {
    /// Begins a sum with `first`, whose settings the result keeps. The result has no time axis.
    pub fn new(mut first: Recording) -> Self {
        let merged = Recording {
            facts: first.facts.clone(),
            label_totals: std::mem::take(&mut first.label_totals),
            selection: first.selection.clone(),
            presentation: first.presentation.clone(),
            ..Recording::default()
        };
        let mut merger = Self {
            merged,
            names: vec![first.facts.name.clone()],
            frames: FrameTable::default(),
            has_decimals: false,
            stacks: HashMap::new(),
        };
        merger.add_stacks(first);
        merger
    }

    /// Adds a recording. This fails if the kinds or the columns differ.
    pub fn add(&mut self, mut other: Recording) -> Result<(), String> {
        if (self.merged.facts.kind, other.facts.kind) == (Kind::Pprof, Kind::Pprof) {
            self.match_units(&mut other)?;
        }
        let (facts, more) = (&mut self.merged.facts, &other.facts);
        if facts.kind != more.kind {
            return Err(format!(
                "its kind is {}, and that of the others is {}",
                more.kind.name(),
                facts.kind.name()
            ));
        }
        facts.build = facts.build.filter(|&build| Some(build) == more.build);
        facts.started = facts.started.into_iter().chain(more.started).min();
        facts.duration = facts.duration.saturating_add(more.duration);
        facts.frees = facts.frees.saturating_add(more.frees);
        let about_iterations = (facts.iterations.is_some() != more.iterations.is_some())
            .then(|| "these are totals, since some files do not tell their iterations.".to_owned());
        let iterations = facts.iterations.zip(more.iterations);
        facts.iterations = iterations.map(|(own, more)| own.saturating_add(more.get()));
        facts.own_memory = None;
        facts.resident = facts.resident.zip(more.resident).map(|(own, more)| own.plus(more));
        facts.sample_every = facts.sample_every.max(more.sample_every);
        if let Some((sampling, more)) = facts.sampling.as_mut().zip(more.sampling) {
            sampling.lost = sampling.lost.saturating_add(more.lost);
        }
        let about_peaks = (facts.kind == Kind::Live).then(|| ABOUT_PEAKS.to_owned());
        for note in more.notes.iter().chain(&about_peaks).chain(&about_iterations) {
            if !facts.notes.contains(note) {
                facts.notes.push(note.clone());
            }
        }
        self.merged.label_totals.add(&other.label_totals);
        self.names.push(more.name.clone());
        self.add_stacks(other);
        Ok(())
    }

    /// Brings each column of the sum and of `other` to the finer of their two units.
    fn match_units(&mut self, other: &mut Recording) -> Result<(), String> {
        let (own, its) = (&mut self.merged.facts.columns, &other.facts.columns);
        let factors = own.all.iter().zip(&its.all).map(|(own, its)| own.factors_beside(its));
        let factors =
            factors.collect::<Option<Vec<_>>>().filter(|_| own.all.len() == its.all.len());
        let unlike = || {
            format!("its columns are {}, and those of the others are {}", its.list(), own.list())
        };
        let factors = factors.ok_or_else(unlike)?;
        let convert = |values: &mut Values, side: usize| {
            let converted = factors
                .iter()
                .enumerate()
                .map(|(at, it)| values.column(at).saturating_mul(it[side]));
            *values = Values::of_columns(Vec::from_iter(converted));
        };
        for (at, _) in factors.iter().enumerate().filter(|(_, [own, _])| *own > 1) {
            own.all[at] = its.all[at].clone();
        }
        if factors.iter().any(|[own, _]| *own > 1) {
            self.stacks.values_mut().for_each(|sum| convert(&mut sum.values, 0));
        }
        other.samples.iter_mut().for_each(|sample| convert(&mut sample.values, 1));
        Ok(())
    }

    fn add_stacks(&mut self, mut other: Recording) {
        if other.facts.kind == Kind::Folded {
            self.has_decimals |= other.totals().get(Metric::Millionths) > 0;
            other.add_decimals();
        }
        other.move_frames_to(&mut self.frames);
        self.merged.take_other_stacks_of(&mut other);
        for sample in other.samples {
            let Sample { stack, exact_frames, thread, labels, wait, is_in_kernel, .. } = sample;
            let key = SampleKey { stack, exact_frames, thread, labels, wait, is_in_kernel };
            let new =
                StackSum { position: self.stacks.len(), values: Values::default(), oldest_ns: 0 };
            let sum = self.stacks.entry(key).or_insert(new);
            sum.values += &sample.values;
            sum.oldest_ns = sum.oldest_ns.max(sample.oldest_ns);
        }
    }

    /// The sum.
    pub fn finish(mut self) -> Recording {
        if self.names.len() > 1 {
            self.merged.facts.name = format!("{} and {} more", self.names[0], self.names.len() - 1);
        }
        let mut samples = vec![Sample::default(); self.stacks.len()];
        for (key, StackSum { position, values, oldest_ns }) in self.stacks {
            let SampleKey { stack, exact_frames, thread, labels, wait, is_in_kernel } = key;
            let is_whole = self.merged.facts.kind == Kind::Folded && !self.has_decimals;
            let values = if is_whole { values.without(&[Metric::Millionths]) } else { values };
            samples[position] = Sample {
                stack,
                exact_frames,
                thread,
                labels,
                wait,
                is_in_kernel,
                oldest_ns,
                values,
                history: Vec::new(),
            };
        }
        let mut sum = Recording { frames: self.frames.into_frames(), samples, ..self.merged };
        if sum.facts.kind == Kind::Pprof {
            sum.choose_column(sum.facts.columns.chosen);
        }
        sum
    }
}

/// One recording of processes that ran side by side, on one time axis. They must be of one kind.
pub fn side_by_side(mut processes: Vec<Recording>) -> Result<Recording, String> {
    let timeline = move_to_common_axis(&mut processes);
    let ends = processes.iter().filter_map(|it| Some(it.facts.started? + it.facts.duration));
    let (end, mut frames, mut samples) = (ends.max(), FrameTable::default(), Vec::new());
    let (mut merger, mut other_stacks) = (None::<Merger>, Recording::default());
    for mut process in processes {
        process.move_frames_to(&mut frames);
        samples.append(&mut process.samples);
        other_stacks.take_other_stacks_of(&mut process);
        match &mut merger {
            Some(merger) => merger.add(process)?,
            None => merger = Some(Merger::new(process)),
        }
    }
    let mut sum = merger.map(Merger::finish).unwrap_or_default();
    let facts = &mut sum.facts;
    let span = end.zip(facts.started).and_then(|(end, start)| end.duration_since(start).ok());
    facts.duration = span.unwrap_or(facts.duration);
    for note in facts.notes.iter_mut().filter(|note| *note == ABOUT_PEAKS) {
        "the peak is the sum of the processes' own peaks, which need not have come together."
            .clone_into(note);
    }
    sum.take_other_stacks_of(&mut other_stacks);
    Ok(Recording { frames: frames.into_frames(), samples, timeline, ..sum })
}
