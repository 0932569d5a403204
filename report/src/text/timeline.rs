//! The `timeline` view.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::internals::MetricInternals;
use stackspy_model::timeline::Step;
use stackspy_model::{FrameId, Kind, Metric, Recording, Sample, SaturatingSum, StackTraceEntry};

use super::page::{BAR, FAINT};
use super::{Number, Page, chart};
use crate::views::selector::Selector;
use crate::views::{context, rows};

/// The lines of the first total's drawing. Every other drawing gets one line.
const TOTAL_HEIGHT: usize = 4;

/// The metric that is drawn.
pub(super) fn metric(recording: &Recording) -> Metric {
    let usual =
        if recording.facts.kind == Kind::Live { Metric::PeakBytes } else { Metric::Nanoseconds };
    recording.presentation.metric.filter(Metric::is_on_time_axis).unwrap_or(usual)
}

pub(super) fn write(page: &mut Page, selector: &Selector) {
    let recording = selector.recording;
    let steps = recording.steps();
    let peak_at = recording.timeline.as_ref().and_then(|timeline| timeline.peak_at);
    let peak = peak_at.map(|at| format!("; the peak was at {}", Number::of_time(at)));
    page.blank();
    page.title(&format!(
        "Timeline of {}: {} in {}{}",
        recording.facts.name,
        Number::of_time(steps[steps.len() - 1].time.end - steps[0].time.start),
        Number::counted(steps.len() as u64, "step"),
        peak.unwrap_or_default()
    ));
    let metric = metric(recording);
    let total = match (recording.facts.kind, metric) {
        (_, Metric::PeakBytes) => "Bytes alive",
        (_, Metric::PeakBlocks) => "Blocks alive",
        (_, Metric::LiveBytes) => "Bytes alive at the end of each step",
        (_, Metric::LiveBlocks) => "Blocks alive at the end of each step",
        (Kind::Cpu, Metric::Nanoseconds) => "CPU time",
        (Kind::Async, Metric::Nanoseconds) => "Suspended time, when each wait ended",
        (_, Metric::Nanoseconds) => "Wall time",
        _ => metric.title(),
    };
    let mut chart = Chart { page, steps };
    chart.draw(total, None, metric, &recording.total_series(metric), TOTAL_HEIGHT);
    if metric == Metric::PeakBytes {
        chart.draw(
            "Bytes allocated",
            None,
            Metric::Bytes,
            &recording.total_series(Metric::Bytes),
            1,
        );
    }
    let resident: Vec<u64> = steps.iter().map(|step| step.resident).collect();
    if resident.iter().any(|&bytes| bytes > 0) {
        chart.draw("Resident memory", None, Metric::PeakBytes, &resident, 1);
    }
    chart.axis();

    let mut parts = match recording.facts.kind {
        Kind::Live => sites(recording, metric),
        _ => functions(selector, metric),
    };
    let weight = |series: &[u64]| match metric.is_level() {
        true => series.iter().copied().max().unwrap_or(0),
        false => series.iter().copied().saturating_sum(),
    };
    parts.retain(|part| weight(&part.series) > 0);
    parts.sort_by_key(|part| Reverse((part.rank, weight(&part.series))));
    chart.page.blank();
    for Part { lead, frame, series, .. } in parts.iter().take(recording.presentation.rows()) {
        chart.draw(lead, Some(frame), metric, series, 1);
    }
    chart.axis();
}

/// A site or a function, with its value in each step.
struct Part {
    lead: String,
    frame: StackTraceEntry,
    series: Vec<u64>,
    /// The part's value in the chosen metric, if no time axis has that.
    rank: Option<u64>,
}

fn sites(recording: &Recording, metric: Metric) -> Vec<Part> {
    let ranking = recording.presentation.metric.filter(|metric| !metric.is_on_time_axis());
    let sites = context::sites(context::contexts(recording).0).into_iter();
    sites
        .map(|site| Part {
            lead: format!("{} in ", site.call()),
            frame: site.frame().clone(),
            series: site.series(recording, metric),
            rank: ranking.map(|metric| site.value(metric)),
        })
        .collect()
}

fn functions(selector: &Selector, metric: Metric) -> Vec<Part> {
    let recording = selector.recording;
    let functions = rows::functions(recording);
    let mut samples: BTreeMap<FrameId, Vec<&Sample>> = BTreeMap::new();
    for (sample, visible) in selector.exported() {
        if let Some(&innermost) = visible.first() {
            samples.entry(functions[innermost as usize]).or_default().push(sample);
        }
    }
    let part = |(function, samples)| Part {
        lead: String::new(),
        frame: recording.frame(function).clone(),
        series: recording.series(samples, metric),
        rank: None,
    };
    samples.into_iter().map(part).collect()
}

struct Chart<'a, 'p> {
    page: &'a mut Page<'p>,
    steps: &'a [Step],
}

impl Chart<'_, '_> {
    /// Draws one series. Each drawing has its own scale, which its caption gives.
    fn draw(
        &mut self,
        lead: &str,
        frame: Option<&StackTraceEntry>,
        metric: Metric,
        series: &[u64],
        height: usize,
    ) {
        let (values, unit) = match metric.is_level() {
            true => (series.to_vec(), ""),
            false => (self.per_second(series), "/s"),
        };
        let highest = Number::of(metric, values.iter().copied().max().unwrap_or(0));
        let lead = format!("{:>11} {lead}", format!("{highest}{unit}"));
        let width = self.page.width;
        self.page.line(self.page.describe(&lead, frame, "", width));
        for line in chart::lines(&values, self.steps, width, height) {
            self.page.line(vec![(BAR, line)]);
        }
    }

    /// Each step's value as a rate. The last step may be too short to have a rate of its own, and
    /// shares that of the one before.
    fn per_second(&self, series: &[u64]) -> Vec<u64> {
        let rate = |step: usize| {
            let first = if step + 1 == series.len() { step.saturating_sub(1) } else { step };
            let time = self.steps[step].time.end - self.steps[first].time.start;
            let amount: f64 = series[first..=step].iter().map(|&amount| amount as f64).sum();
            (amount / time.as_secs_f64().max(1e-9)) as u64
        };
        (0..series.len()).map(rate).collect()
    }

    fn axis(&mut self) {
        self.page.line(vec![(FAINT, chart::axis(self.steps, self.page.width))]);
    }
}
