//! Turns readings of an instrument's sums into a [`Timeline`], in bounded memory.
//!
//! Each step keeps its heaviest buckets. When there are too many steps, they become twice as long.

use std::time::Duration;

use crate::labels::TotalsByLabels;
use crate::metric::MetricInternals;
use crate::timeline::{History, Step, Timeline};
use crate::{Joining, Metric, Values};

const MOST_STEPS: usize = 128;
const MOST_ROWS: usize = 1024;
/// The most distinct times of entries in a step, over all labels.
const MOST_TIMES_OF_ENTRIES: usize = 1024;
const FIRST_STEP: Duration = Duration::from_millis(100);
/// Long steps are read this often, to see what comes and goes within them.
const READINGS_IN_STEP: u32 = 8;
const LONGEST_BETWEEN_READINGS: Duration = Duration::from_secs(1);
/// Readings take at most one part in this many of a processor.
const PARTS_OF_PROCESSOR: u32 = 200;

/// One or more readings, joined.
#[derive(Clone)]
struct Span<const N: usize> {
    end: Duration,
    resident: u64,
    total: [u64; N],
    /// The values of each bucket, sorted by bucket.
    rows: Vec<(u32, [u64; N])>,
    entries: TotalsByLabels,
}

/// The time axis of an instrument that has `N` metrics for each bucket.
#[derive(Clone)]
pub struct TimeAxis<const N: usize> {
    metrics: [Metric; N],
    /// By bucket, the highest reading so far.
    previous: Vec<[u64; N]>,
    step: Duration,
    closed: Vec<Span<N>>,
    /// The step that is being filled. It keeps all its rows, so that a bucket can become heavy
    /// little by little.
    open: Option<Span<N>>,
    /// The entries of labels that go to the next reading.
    entries: TotalsByLabels,
}

impl<const N: usize> TimeAxis<N> {
    /// An axis without readings.
    pub fn new(metrics: [Metric; N]) -> Self {
        let (previous, closed, open, entries) = Default::default();
        Self { metrics, previous, step: FIRST_STEP, closed, open, entries }
    }

    /// Whether any reading has been added.
    pub fn has_readings(&self) -> bool {
        self.open.is_some() || !self.closed.is_empty()
    }

    /// How long to wait after a reading that took so long.
    pub fn pause_after(&self, cost: Duration) -> Duration {
        let usual = (self.step / READINGS_IN_STEP).clamp(FIRST_STEP, LONGEST_BETWEEN_READINGS);
        usual.max(cost * PARTS_OF_PROCESSOR)
    }

    /// Whether a reading at this time ends a step, which the first beyond a multiple of its length does.
    pub fn ends_step(&self, at: Duration) -> bool {
        let whole_steps = |time: Duration| time.as_nanos() / self.step.as_nanos();
        whole_steps(at) > whole_steps(self.closed.last().map_or(Duration::ZERO, |last| last.end))
    }

    /// Gives the next reading the entries of labels that have ended since the last call.
    pub fn add_entries(&mut self, entries: &TotalsByLabels) {
        self.entries.add(entries);
    }

    /// Adds a reading of all buckets. Sums are from the beginning, and peaks since the last
    /// reading.
    pub fn add(&mut self, at: Duration, resident: u64, buckets: impl Iterator<Item = [u64; N]>) {
        let entries = std::mem::take(&mut self.entries);
        let mut span = Span { end: at, resident, total: [0; N], rows: Vec::new(), entries };
        for (bucket, mut values) in buckets.enumerate() {
            if bucket == self.previous.len() {
                self.previous.push([0; N]);
            }
            for (index, value) in values.iter_mut().enumerate() {
                if self.metrics[index].joining() == Joining::Sum {
                    let previous = &mut self.previous[bucket][index];
                    *value = value.saturating_sub(*previous);
                    *previous += *value;
                }
                span.total[index] += *value;
            }
            if values != [0; N] {
                span.rows.push((bucket as u32, values));
            }
        }
        self.append(span);
        while self.closed.len() >= MOST_STEPS {
            self.step *= 2;
            let spans = std::mem::take(&mut self.closed).into_iter().chain(self.open.take());
            spans.for_each(|span| self.append(span));
        }
    }

    fn append(&mut self, span: Span<N>) {
        let span = match self.open.take() {
            Some(open) => self.join(open, span),
            None => span,
        };
        if self.ends_step(span.end) {
            self.closed.push(span.with_heaviest_rows());
        } else {
            self.open = Some(span);
        }
    }

    fn join(&self, mut earlier: Span<N>, later: Span<N>) -> Span<N> {
        let peak = self.metrics.iter().position(|&metric| metric == Metric::PeakBytes);
        let is_peak_later = peak.is_some_and(|peak| later.total[peak] > earlier.total[peak]);
        let join = |earlier: [u64; N], later: [u64; N]| {
            std::array::from_fn(|index| match self.metrics[index].joining() {
                Joining::Sum => earlier[index] + later[index],
                Joining::AtPeak if !is_peak_later => earlier[index],
                Joining::AtPeak | Joining::Later => later[index],
            })
        };
        let mut rows = Vec::with_capacity(earlier.rows.len().max(later.rows.len()));
        let mut sides = [earlier.rows, later.rows].map(|rows| rows.into_iter().peekable());
        while let Some(bucket) = sides.iter_mut().filter_map(|side| Some(side.peek()?.0)).min() {
            let [earlier, later] = sides.each_mut().map(|side| {
                side.next_if(|row| row.0 == bucket).map_or([0; N], |(_, values)| values)
            });
            rows.push((bucket, join(earlier, later)));
        }
        rows.retain(|(_, values)| *values != [0; N]);
        let resident = earlier.resident.max(later.resident);
        earlier.entries.add(&later.entries);
        let total = join(earlier.total, later.total);
        Span { end: later.end, resident, total, rows, entries: earlier.entries }
    }

    /// Gives each bucket's values to the bucket that `target` names. All metrics must be sums, and no
    /// reading may follow.
    pub fn join_buckets(&mut self, target: impl Fn(usize) -> usize) {
        for span in self.closed.iter_mut().chain(&mut self.open) {
            span.rows.iter_mut().for_each(|(bucket, _)| *bucket = target(*bucket as usize) as u32);
            span.rows.sort_unstable_by_key(|&(bucket, _)| bucket);
            span.rows.dedup_by(|(bucket, values), (kept, sums)| {
                let is_same = bucket == kept;
                if is_same {
                    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += *value);
                }
                is_same
            });
        }
    }

    /// The steps so far, and each bucket's history.
    pub fn timeline(&self) -> (Timeline, Vec<History>) {
        let open = self.open.clone().map(Span::with_heaviest_rows);
        let values_of =
            |values: [u64; N]| -> Values { self.metrics.into_iter().zip(values).collect() };
        let (mut steps, mut histories) =
            (Vec::<Step>::new(), vec![History::new(); self.previous.len()]);
        for span in self.closed.iter().chain(&open) {
            let mut lighter = span.total;
            for &(bucket, values) in &span.rows {
                histories[bucket as usize].push((steps.len(), values_of(values)));
                lighter = std::array::from_fn(|index| lighter[index] - values[index]);
            }
            let (start, resident) =
                steps.last().map_or((Duration::ZERO, 0), |last| (last.time.end, last.resident));
            steps.push(Step {
                time: start..span.end.max(start),
                resident: if span.resident > 0 { span.resident } else { resident },
                lighter_stacks: values_of(lighter),
                label_totals: span.entries.clone(),
            });
        }
        (Timeline { steps, peak_at: None }, histories)
    }
}

impl<const N: usize> Span<N> {
    /// A row weighs as much as its largest share of a total.
    fn with_heaviest_rows(mut self) -> Self {
        if self.rows.len() > MOST_ROWS {
            let weight = |values: &[u64; N]| {
                let shares = values.iter().zip(self.total);
                shares.map(|(&part, total)| part as f64 / total.max(1) as f64).fold(0.0, f64::max)
            };
            self.rows
                .select_nth_unstable_by(MOST_ROWS, |a, b| weight(&b.1).total_cmp(&weight(&a.1)));
            self.rows.truncate(MOST_ROWS);
            self.rows.sort_unstable_by_key(|&(bucket, _)| bucket);
        }
        self.rows.shrink_to_fit();
        self.entries.round_to_fit(MOST_TIMES_OF_ENTRIES);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAP: [Metric; 3] = [Metric::Bytes, Metric::LiveBytes, Metric::PeakBytes];
    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_month_takes_no_more_steps_or_rows_than_an_hour_and_keeps_its_sums() {
        const BUCKETS: u64 = MOST_ROWS as u64 + 100;
        for length in [HOUR, 720 * HOUR] {
            let mut axis = TimeAxis::new([Metric::Bytes]);
            for reading in 1..=300 {
                let sums = (1..=BUCKETS).map(|rate| [rate * u64::from(reading)]);
                axis.add(length * reading / 300, 0, sums);
                assert!(axis.closed.len() < MOST_STEPS);
                assert!(axis.closed.iter().all(|span| span.rows.capacity() <= MOST_ROWS));
            }
            let (timeline, histories) = axis.timeline();
            assert!(timeline.steps.len() >= MOST_STEPS / 2);
            assert!(histories[99].is_empty() && histories[100].len() == timeline.steps.len());
            let heavy = histories.iter().flatten().map(|(_, values)| values);
            let all: Values =
                heavy.chain(timeline.steps.iter().map(|step| &step.lighter_stacks)).sum();
            assert_eq!(all.get(Metric::Bytes), 300 * BUCKETS * (BUCKETS + 1) / 2);
        }
    }

    #[test]
    fn the_axes_of_a_live_heap_and_two_samplers_fit_16_mib() {
        let row_bytes = size_of::<(u32, [u64; 6])>() + 2 * size_of::<(u32, [u64; 2])>();
        assert!(MOST_STEPS * MOST_ROWS * row_bytes < 16 << 20);
    }

    #[test]
    fn a_spike_outlasts_coarsening_with_its_bucket() {
        let mut axis = TimeAxis::new(HEAP);
        for reading in 1..=5000 {
            let spike = if reading == 1234 { 900 } else { 0 };
            let spiked = if reading >= 1234 { 900 } else { 0 };
            axis.add(FIRST_STEP * reading, spike, [[5, 5, 5], [spiked, spike, spike]].into_iter());
        }
        let (timeline, histories) = axis.timeline();
        let [(step, values)] = &histories[1][..] else { panic!("{:?}", histories[1]) };
        assert_eq!(HEAP.map(|metric| values.get(metric)), [900, 0, 900]);
        assert!(timeline.steps[*step].time.contains(&(FIRST_STEP * 1234)));
        assert_eq!(timeline.steps[*step].resident, 900);
    }
}
