//! Reads a recording step by step, and cuts it to a range of time.

use std::borrow::Cow;
use std::ops::Range;
use std::time::Duration;

use crate::internals::{EntryInternals, MetricInternals};
use crate::labels::{LabelTotals, TotalsByLabels};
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
    fn add_lighter_stacks(&mut self, sum: Sample) {
        let stack = vec![self.frames.len() as FrameId];
        self.frames.push(StackTraceEntry::marker("lighter stacks"));
        self.samples.push(Sample { stack, ..sum });
    }

    /// The recording with one more stack, for what the time axis has only as a sum. That stack has a
    /// history, and no values.
    pub fn with_lighter_stacks(&self) -> Cow<'_, Self> {
        let lighter = self.steps().iter().map(|step| step.lighter_stacks.clone()).enumerate();
        let history: History = lighter.filter(|(_, values)| !values.is_zero()).collect();
        if history.is_empty() {
            return Cow::Borrowed(self);
        }
        let mut copy = self.clone();
        for step in copy.timeline.iter_mut().flat_map(|timeline| &mut timeline.steps) {
            step.lighter_stacks = Values::default();
        }
        copy.add_lighter_stacks(Sample { history, ..Sample::default() });
        Cow::Owned(copy)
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
        let (whole, steps_in_all) = (first.time.start..last.time.end, self.steps().len());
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
            if kept.end < steps_in_all {
                sample.oldest_ns = 0;
            }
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
        if let Some(polls) = &mut self.polls {
            // A poll that has not returned lies at the very end, or just beyond it.
            let end = if kept.end < steps_in_all { time.end } else { Duration::MAX };
            polls.retain(|long| (time.start..end).contains(&Duration::from_nanos(long.at_ns)));
        }
        (self.facts.range, self.facts.resident) = (Some(time), None);
        (self.scans, self.latencies) = Default::default();
        self.label_totals = TotalsByLabels::default();
        steps.iter().for_each(|step| self.label_totals.add(&step.label_totals));
        self.timeline = Some(Timeline { steps, peak_at });
        Ok(())
    }

    /// Adds what each label has in each step of another recording to the steps that overlap it.
    pub(crate) fn add_label_totals_of_steps(&mut self, other: &Self) {
        let mut by_step = vec![TotalsByLabels::default(); other.steps().len()];
        for sample in &other.samples {
            for (step, values) in &sample.history {
                by_step[*step]
                    .of(sample.labels.clone())
                    .add(&LabelTotals::of(other.facts.kind, values));
            }
        }
        // Both recordings' times, from the start of the earlier one.
        let earliest = self.facts.started.min(other.facts.started);
        let delay = |it: &Self| it.facts.started?.duration_since(earliest?).ok();
        let [own_delay, others_delay] = [self, other].map(|it| delay(it).unwrap_or_default());
        for own in self.timeline.iter_mut().flat_map(|timeline| &mut timeline.steps) {
            for (step, totals) in other.steps().iter().zip(&by_step) {
                let start = (own.time.start + own_delay).max(step.time.start + others_delay);
                let end = (own.time.end + own_delay).min(step.time.end + others_delay);
                if start >= end {
                    continue;
                }
                let overlap = (end - start).div_duration_f64(step.time.end - step.time.start);
                let part = |amount: u64| (amount as f64 * overlap).round() as u64;
                for (key, totals) in &totals.0 {
                    let sum = own.label_totals.of(key.clone());
                    sum.cpu_nanoseconds += part(totals.cpu_nanoseconds);
                    sum.bytes += part(totals.bytes);
                }
            }
        }
    }
}
