//! Moves the recordings of several processes to one time axis.

use std::ops::Range;
use std::time::Duration;

use crate::internals::MetricInternals;
use crate::timeline::{History, Step, Timeline};
use crate::{Joining, Metric, Recording, Values};

/// Which of a process's own steps give one common step its values.
struct Sources {
    /// The steps that end within it.
    sums: Range<usize>,
    /// The step that tells what was alive at its end; `None` once the process has ended.
    latest: Option<usize>,
    /// The step with the highest peak among those that overlap it.
    highest: Option<usize>,
}

impl Sources {
    fn values<'a>(&self, of_step: impl Fn(usize) -> Option<&'a Values>) -> Values {
        let metrics = Metric::NAMES.into_iter().map(|(_, metric)| metric);
        let value = |metric: Metric| {
            let get = |step: usize| of_step(step).map_or(0, |values| values.get(metric));
            match metric.joining() {
                Joining::Sum => self.sums.clone().map(get).sum(),
                Joining::Later => self.latest.map_or(0, get),
                Joining::AtPeak => self.highest.map_or(0, get),
            }
        };
        metrics.filter(Metric::is_on_time_axis).map(|it| (it, value(it))).collect()
    }
}

/// Gives every history the steps of the returned axis, which starts with the earliest recording and
/// has the steps of the longest. A recording without an axis counts among the lighter stacks of the
/// step in which it started. `None` if no recording has an axis.
pub fn move_to_common_axis(recordings: &mut [Recording]) -> Option<Timeline> {
    let origin = recordings.iter().filter_map(|it| it.facts.started).min()?;
    let offset = |it: &Recording| {
        it.facts.started.and_then(|started| started.duration_since(origin).ok()).unwrap_or_default()
    };
    let length = |it: &Recording| Some(it.steps().last()?.time.end);
    let longest =
        recordings.iter().filter(|it| length(it).is_some()).max_by_key(|it| length(it))?;
    let end = recordings.iter().filter_map(|it| Some(offset(it) + length(it)?)).max()?;
    let mut ends = Vec::from_iter(longest.steps().iter().map(|it| offset(longest) + it.time.end));
    // What lies before and after the longest gets a step of its own only if it would fill one.
    let step_length = longest.steps()[0].time.end;
    if offset(longest) > step_length {
        ends.insert(0, offset(longest));
    }
    ends.pop_if(|last| end - *last < step_length);
    ends.push(end);
    let starts = [Duration::ZERO].into_iter().chain(ends.iter().copied());
    let steps = starts.zip(&ends).map(|(start, &end)| Step { time: start..end, ..Step::default() });
    let peak = |it: &&Recording| it.totals().get(Metric::PeakBytes);
    let peak_at = recordings
        .iter()
        .max_by_key(peak)
        .and_then(|it| Some(offset(it) + it.timeline.as_ref()?.peak_at?));
    let mut common = Timeline { steps: steps.collect(), peak_at };
    for recording in recordings {
        let offset = offset(recording);
        move_to(&mut common.steps, recording, offset);
    }
    Some(common)
}

fn move_to(common: &mut [Step], recording: &mut Recording, offset: Duration) {
    for long in recording.polls.iter_mut().flat_map(|polls| &mut polls.long) {
        long.at_ns = long.at_ns.saturating_add(offset.as_nanos() as u64);
    }
    let peaks = recording.total_series(Metric::PeakBytes);
    let Some(Timeline { steps: own, .. }) = recording.timeline.take() else {
        let at = common.partition_point(|step| step.time.end <= offset).min(common.len() - 1);
        let totals = recording.totals();
        let sources = Sources { sums: 0..1, latest: None, highest: None };
        common[at].lighter_stacks += &sources.values(|_| Some(&totals));
        return;
    };
    let ended_by = |time: Duration| own.partition_point(|step| offset + step.time.end <= time);
    let begun_before = |time: Duration| own.partition_point(|step| offset + step.time.start < time);
    let mut all_sources = Vec::new();
    for (at, Step { time, .. }) in common.iter().enumerate() {
        let first = if at == 0 { 0 } else { ended_by(time.start) };
        let overlapping = first..begun_before(time.end);
        let is_running = own.last().is_some_and(|last| offset + last.time.end >= time.end);
        let is_last = at + 1 == common.len();
        all_sources.push(Sources {
            sums: first..ended_by(time.end),
            latest: overlapping.clone().last().filter(|_| is_running || is_last),
            highest: overlapping.max_by_key(|&step| peaks[step]),
        });
    }
    for (step, sources) in common.iter_mut().zip(&all_sources) {
        step.lighter_stacks += &sources.values(|at| Some(&own[at].lighter_stacks));
        step.resident += sources.highest.map_or(0, |at| own[at].resident);
    }
    for sample in recording.samples.iter_mut().filter(|sample| !sample.history.is_empty()) {
        let of_step = |step| {
            let found = sample.history.binary_search_by_key(&step, |&(step, _)| step);
            found.ok().map(|at| &sample.history[at].1)
        };
        let moved = all_sources.iter().map(|sources| sources.values(of_step)).enumerate();
        sample.history = moved.filter(|(_, values)| !values.is_zero()).collect::<History>();
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::{Facts, Sample};

    /// A process that allocates one byte in each step, and keeps it.
    fn process(start: u64, steps: u64, step_length: u64) -> Recording {
        let ms = Duration::from_millis;
        let values = |step: u64| {
            Values::from_iter([
                (Metric::Bytes, 1),
                (Metric::LiveBytes, step + 1),
                (Metric::PeakBytes, step + 1),
            ])
        };
        let step =
            |at| Step { time: ms(at * step_length)..ms((at + 1) * step_length), ..Step::default() };
        let history = (0..steps).map(|at| (at as usize, values(at))).collect();
        Recording {
            facts: Facts { started: Some(SystemTime::UNIX_EPOCH + ms(start)), ..Facts::default() },
            samples: vec![Sample { history, ..Sample::default() }],
            timeline: Some(Timeline { steps: (0..steps).map(step).collect(), peak_at: None }),
            ..Recording::default()
        }
    }

    fn series(mut recordings: Vec<Recording>, metric: Metric) -> Vec<u64> {
        let timeline = move_to_common_axis(&mut recordings);
        let samples = recordings.into_iter().flat_map(|it| it.samples).collect();
        Recording { samples, timeline, ..Recording::default() }.total_series(metric)
    }

    #[test]
    fn a_process_counts_from_its_start_and_its_heap_goes_at_its_end() {
        let both = || vec![process(0, 4, 200), process(200, 3, 100)];
        assert_eq!(series(both(), Metric::Bytes), [1, 3, 2, 1]);
        assert_eq!(series(both(), Metric::LiveBytes), [1, 4, 3, 4]);
        assert_eq!(series(both(), Metric::PeakBytes), [1, 4, 6, 4]);
    }

    #[test]
    fn sums_are_kept_however_the_processes_lie() {
        for seed in 0..500u64 {
            let pick = |salt: u64, most: u64| {
                (seed * 31 + salt).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32 & most
            };
            let counts = [1, 2, 3].map(|salt| 1 + pick(salt, 15));
            let all = (0..3)
                .map(|at| process(pick(at + 4, 1023), counts[at as usize], 1 + pick(at + 8, 255)));
            assert_eq!(
                series(all.collect(), Metric::Bytes).iter().sum::<u64>(),
                counts.iter().sum(),
                "{seed}"
            );
        }
    }
}
