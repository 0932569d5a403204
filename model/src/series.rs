//! Reads a recording step by step, and cuts it to a range of time.

use std::ops::Range;
use std::time::Duration;

use crate::internals::{EntryInternals, MetricInternals};
use crate::timeline::{History, Step, Timeline};
use crate::{FrameId, Joining, Metric, Recording, Sample, StackTraceEntry, Values};

/// Why a recording cannot be [cut](Recording::cut).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CutError {
    /// The recording has no time axis.
    NoTimeAxis,
    /// The range lies outside the recording's time. The value is that time.
    Outside(Range<Duration>),
}

impl Recording {
    /// Adds one stack in the place of those that the time axis has only as a sum.
    pub fn add_lighter_stacks(&mut self, sum: Sample) {
        let stack = vec![self.frames.len() as FrameId];
        self.frames.push(StackTraceEntry::marker("lighter stacks"));
        self.samples.push(Sample { stack, ..sum });
    }

    /// For each step, a metric's sum over some of the samples.
    pub fn series<'a>(
        &self,
        samples: impl IntoIterator<Item = &'a Sample>,
        metric: Metric,
    ) -> Vec<u64> {
        let mut sums = vec![0u64; self.steps().len()];
        for (step, values) in samples.into_iter().flat_map(|sample| &sample.history) {
            sums[*step] = sums[*step].saturating_add(values.get(metric));
        }
        sums
    }

    /// For each step, a metric's sum over all stacks.
    pub fn total_series(&self, metric: Metric) -> Vec<u64> {
        let heavy = self.series(&self.samples, metric).into_iter().zip(self.steps());
        heavy.map(|(sum, step)| sum.saturating_add(step.lighter_stacks.get(metric))).collect()
    }

    /// The steps of the time axis; empty if the recording has none.
    pub fn steps(&self) -> &[Step] {
        self.timeline.as_ref().map_or(&[], |timeline| &timeline.steps)
    }

    /// The indices of the steps that lie mostly in the range, or else of those that touch it.
    fn steps_in(&self, range: &Range<Duration>) -> Option<Range<usize>> {
        let matching = |matches: &dyn Fn(&Step) -> bool| {
            let steps = self.steps();
            Some(steps.iter().position(matches)?..steps.iter().rposition(matches)? + 1)
        };
        matching(&|step| range.contains(&(step.time.start / 2 + step.time.end / 2))).or_else(|| {
            matching(&|step| step.time.start < range.end && range.start < step.time.end)
        })
    }

    /// Keeps what happened in a range of time, to the nearest step. The live metrics then tell what
    /// was alive at the end of the range.
    pub fn cut(&mut self, range: Range<Duration>) -> Result<(), CutError> {
        let Some((first, last)) = self.steps().first().zip(self.steps().last()) else {
            return Err(CutError::NoTimeAxis);
        };
        let whole = first.time.start..last.time.end;
        let kept = self.steps_in(&range).ok_or(CutError::Outside(whole.clone()))?;
        let peaks = self.total_series(Metric::PeakBytes);
        let peak = kept.clone().rev().max_by_key(|&step| peaks[step]).unwrap_or(kept.start);
        let join = |history: &History| {
            let counts = |metric: Metric, step: usize| match metric.joining() {
                Joining::Sum => kept.contains(&step),
                Joining::Later => step == kept.end - 1,
                Joining::AtPeak => step == peak,
            };
            let mut joined = Values::default();
            for (step, values) in history {
                let metrics = Metric::NAMES.into_iter().map(|(_, metric)| metric);
                for metric in metrics.filter(|&metric| counts(metric, *step)) {
                    joined.add(metric, values.get(metric));
                }
            }
            joined
        };

        for sample in &mut self.samples {
            sample.values = join(&sample.history);
            sample.history.retain(|(step, _)| kept.contains(step));
            sample.history.iter_mut().for_each(|(step, _)| *step -= kept.start);
        }
        self.samples.retain(|sample| !sample.history.is_empty());
        let lighter = self.steps().iter().map(|step| step.lighter_stacks.clone());
        let values = join(&lighter.enumerate().collect());
        if !values.is_zero() {
            self.add_lighter_stacks(Sample { values, ..Sample::default() });
        }

        let peak_time = self.steps()[peak].time.clone();
        let peak_at = self.timeline.as_ref().and_then(|timeline| timeline.peak_at);
        let peak_at = peak_at.map(|at| at.clamp(peak_time.start, peak_time.end));
        let steps = self.steps()[kept.clone()].to_vec();
        let time = steps[0].time.start..steps[kept.len() - 1].time.end;
        self.facts.started = self.facts.started.map(|began| began + (time.start - whole.start));
        (self.facts.duration, self.facts.frees) = (time.end - time.start, 0);
        self.facts.range = Some(time);
        self.timeline = Some(Timeline { steps, peak_at });
        // Label totals are known only for the whole run.
        self.label_totals.clear();
        Ok(())
    }
}
