//! The first lines of a report: whose work it holds, and the totals.

use stackspy_model::internals::MetricInternals;
use stackspy_model::scan::Moment;
use stackspy_model::{
    Build, Extent, Facts, Kind, Metric, OwnMemory, Recording, Sampling, Ticker, Values,
};

use super::futures::summary as summary_of_futures;
use super::{Number, Page};

/// Whose work a recording holds, in words.
pub(crate) fn describe_extent(extent: Extent) -> &'static str {
    match extent {
        Extent::ThisThread => "this thread only",
        Extent::EnteredThreads => "the threads that entered it",
        Extent::AllThreads | Extent::Process => "all threads",
        Extent::Test => "without its harness",
    }
}

/// How reports word the facts of a recording.
pub trait FactsText {
    /// The recording's name, with whose work it holds if that is known.
    fn title(&self) -> String;

    /// Whose work the recording holds, and its build: `this thread only, debug build`.
    fn circumstances(&self) -> String;

    /// A value as reports print it: per iteration, if the recording has iterations.
    fn number(&self, metric: Metric, value: u64) -> Number;

    /// A total with what it covers: `2.0 KiB in all`.
    fn total(&self, metric: Metric, value: u64) -> String;
}

impl FactsText for Facts {
    fn title(&self) -> String {
        match (self.kind, &self.range) {
            (Kind::Folded | Kind::Pprof, _) => self.name.clone(),
            (_, None) => format!("{}, {}", self.name, self.circumstances()),
            (_, Some(range)) => {
                let [start, end] = [range.start, range.end].map(Number::of_time);
                format!("{}, {}, from {start} to {end}", self.name, self.circumstances())
            }
        }
    }

    fn circumstances(&self) -> String {
        let extent = describe_extent(self.extent);
        match self.build {
            None | Some(Build::Unknown) => extent.to_owned(),
            Some(build) => format!("{extent}, {} build", build.name()),
        }
    }

    fn number(&self, metric: Metric, value: u64) -> Number {
        match self.divisor(metric) {
            Some(iterations) => Number::Decimal(metric, value as f64 / iterations.get() as f64),
            None => Number::of(metric, value),
        }
    }

    fn total(&self, metric: Metric, value: u64) -> String {
        let extent = if self.divisor(metric).is_some() { "per iteration" } else { "in all" };
        format!("{} {extent}", self.number(metric, value))
    }
}

pub(super) fn write(page: &mut Page, recording: &Recording) {
    let facts = &recording.facts;
    page.title(&format!("stackspy: {}", facts.title()));
    for line in summary(recording) {
        page.paragraph(&line);
    }
}

/// pprof's files tell what is alive, and no peak.
pub(crate) fn has_peak(facts: &Facts, totals: &Values) -> bool {
    let is_ours = facts.build.is_some();
    is_ours || totals.get(Metric::PeakBytes) > 0
}

/// Whether reallocations, temporaries and sizes are known. Neither a time axis nor pprof has them.
pub(super) fn has_details(facts: &Facts, totals: &Values) -> bool {
    let has_any = totals.get(Metric::Reallocations) > 0 || totals.get(Metric::Temporary) > 0;
    facts.range.is_none() && (facts.build.is_some() || has_any)
}

/// Whether blocks were timed. Files of earlier releases and of other tools lack that.
pub(super) fn has_lifetimes(recording: &Recording) -> bool {
    let (facts, totals) = (&recording.facts, recording.totals());
    let has_ended = totals.get(Metric::Allocations) > totals.get(Metric::LiveBlocks);
    let is_timed = Metric::LIFETIMES.iter().any(|&(class, _)| totals.get(class) > 0);
    facts.kind == Kind::Live && has_details(facts, &totals) && (is_timed || !has_ended)
}

/// Whether a recording has measured a metric that its kind has.
pub fn knows(recording: &Recording, metric: Metric) -> bool {
    let (facts, totals) = (&recording.facts, recording.totals());
    match metric {
        Metric::PeakBytes | Metric::PeakBlocks => has_peak(facts, &totals),
        Metric::KeptBytes | Metric::UntouchedBytes => {
            totals.get(metric) > 0 || (facts.resident.is_some() && facts.sample_every.is_none())
        }
        Metric::LostBytes | Metric::LostBlocks => {
            totals.get(metric) > 0 || recording.scans.iter().any(|scan| scan.moment == Moment::Now)
        }
        Metric::HeldBytes | Metric::HeldPeakBytes => false,
        _ if Metric::LIFETIMES.iter().any(|&(class, _)| class == metric) => {
            has_lifetimes(recording)
        }
        _ => !facts.kind.is_memory() || metric.is_on_time_axis() || has_details(facts, &totals),
    }
}

fn describe_own_memory(memory: OwnMemory) -> String {
    match memory {
        OwnMemory::Resident(bytes) => {
            format!("stackspy itself has {} in memory, which is not counted", Number::Bytes(bytes))
        }
        OwnMemory::Mapped(bytes) => {
            format!(
                "stackspy itself has at most {} in memory, which is not counted",
                Number::Bytes(bytes)
            )
        }
    }
}

/// A line on the time in the kernel, unless that is under a twentieth of `nanoseconds`.
fn describe_kernel(recording: &Recording, ticker: Ticker, nanoseconds: u64) -> Option<String> {
    let in_kernel = Some(recording.kernel_nanoseconds()).filter(|&time| time > nanoseconds / 20)?;
    let rate = match ticker {
        Ticker::PerfEvents => ", where only the scheduler's ticks give samples",
        Ticker::CpuTimers | Ticker::WallTimers | Ticker::Suspension => "",
    };
    Some(format!("{} of that time was in the kernel{rate}", Number::Share(in_kernel, nanoseconds)))
}

pub(crate) fn summary(recording: &Recording) -> Vec<String> {
    let (facts, totals) = (&recording.facts, &recording.totals());
    let count = |metric, noun| Number::counted(totals.get(metric), noun);
    let bytes = |metric| Number::Bytes(totals.get(metric));
    let mut lines = Vec::new();
    if facts.kind.is_memory() {
        let mut counts = count(Metric::Allocations, "allocation");
        if has_details(facts, totals) {
            counts += &format!(" ({})", count(Metric::Reallocations, "reallocation"));
        }
        counts += &format!(", {} requested", bytes(Metric::Bytes));
        // Frees have no stacks, so those of a range or of a test's harness cannot be left out.
        let is_whole = facts.range.is_none() && facts.extent != Extent::Test;
        let has_frees = facts.frees > 0 || (facts.build.is_some() && is_whole);
        lines.push(match facts.sample_every.map(Number::Bytes) {
            Some(interval) => format!("Estimates, from one sample in about {interval}: {counts}"),
            None if !has_frees => counts,
            None => format!("{counts}, {}", Number::counted(facts.frees, "free")),
        });
    }
    if facts.kind == Kind::Live && !has_peak(facts, totals) {
        lines.push(format!(
            "{} in {} still alive",
            bytes(Metric::LiveBytes),
            count(Metric::LiveBlocks, "block")
        ));
    } else if facts.kind == Kind::Live {
        let temporary = format!(", {} temporary", Number::Count(totals.get(Metric::Temporary)));
        lines.push(format!(
            "{} in {} at the peak, {} in {} still alive{}",
            bytes(Metric::PeakBytes),
            count(Metric::PeakBlocks, "block"),
            bytes(Metric::LiveBytes),
            count(Metric::LiveBlocks, "block"),
            if facts.range.is_none() { &temporary } else { "" }
        ));
    }
    lines.extend(summary_of_futures::of(recording));
    lines.extend(facts.own_memory.map(describe_own_memory));
    if let Some(Sampling { ticker, period, lost }) = facts.sampling {
        let (time, clock) = match (ticker, facts.kind) {
            (Ticker::WallTimers, _) => ("wall", "monotonic timers"),
            (Ticker::PerfEvents, Kind::Wall) => ("wall", "perf events and polling"),
            (Ticker::CpuTimers, Kind::Wall) => ("wall", "CPU timers and polling"),
            (Ticker::Suspension, Kind::Wall) => ("wall", "suspending threads"),
            (Ticker::Suspension, _) => ("CPU", "suspending threads"),
            (Ticker::PerfEvents, _) => ("CPU", "perf events"),
            (Ticker::CpuTimers, _) => ("CPU", "CPU timers"),
        };
        let nanoseconds = totals.get(Metric::Nanoseconds);
        let rate =
            |samples: u64, seconds: f64| Number::Count((samples as f64 / seconds).round() as u64);
        lines.push(format!(
            "{} of {time} time in {}, {} lost; {clock} gave {} a second ({} asked)",
            Number::Nanoseconds(nanoseconds),
            count(Metric::Samples, "sample"),
            Number::Count(lost),
            rate(totals.get(Metric::Samples), nanoseconds.max(1) as f64 / 1e9),
            rate(1, period.as_secs_f64()),
        ));
        lines.extend(describe_kernel(recording, ticker, nanoseconds));
    }
    let has_decimals = totals.get(Metric::Millionths) > 0;
    let weight = match facts.kind {
        _ if has_decimals => Metric::Millionths,
        kind => facts.default_metric.unwrap_or(kind.main_metric()),
    };
    match facts.kind {
        Kind::Trace => {
            lines.push(format!("{}, counted exactly", count(Metric::Executions, "execution")))
        }
        Kind::Folded => {
            lines.push(format!("total weight {}", Number::of(weight, totals.get(weight))))
        }
        Kind::Pprof => {
            let total = Number::of(weight, totals.get(weight));
            lines.push(format!(
                "{total} of {}; the columns are {}",
                facts.title_of(weight),
                facts.columns.list()
            ))
        }
        _ => {}
    }
    if let Some(iterations) = facts.iterations {
        let each = |metric| facts.number(metric, totals.get(metric));
        let each = match facts.kind {
            kind if kind.is_memory() => {
                format!("{} allocations and {}", each(Metric::Allocations), each(Metric::Bytes))
            }
            _ => each(weight).to_string(),
        };
        lines.push(format!(
            "{}, with {each} in each",
            Number::counted(iterations.get(), "iteration")
        ));
    }
    lines
}
