//! The message of a broken budget: limit and actual, then what changed, then what to do.

use std::collections::BTreeSet;

use stackspy_report::text::{self, Number, Page};
use stackspy_report::{Label, Metric, Site, Tally};

use super::record::Record;
use crate::AllocReport;

/// A kind of limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Bound {
    MaxAllocations,
    ExactAllocations,
    MaxBytes,
    MaxPeakBytes,
    MaxLiveBytes,
}

impl Bound {
    /// The metric, its words, and the method that sets the limit.
    fn describe(self) -> (Metric, &'static str, &'static str) {
        match self {
            Self::MaxAllocations => (Metric::Allocations, "", "max_allocations"),
            Self::ExactAllocations => (Metric::Allocations, "", "exact_allocations"),
            Self::MaxBytes => (Metric::Bytes, " requested", "max_bytes"),
            Self::MaxPeakBytes => (Metric::PeakBytes, " at the peak", "max_peak_bytes"),
            Self::MaxLiveBytes => (Metric::LiveBytes, " left alive", "max_live_bytes"),
        }
    }

    pub(super) fn needs_live_heap(self) -> bool {
        matches!(self, Self::MaxPeakBytes | Self::MaxLiveBytes)
    }
}

/// A limit that was broken.
pub(super) struct Excess {
    bound: Bound,
    limit: u64,
    actual: u64,
}

impl Excess {
    pub(super) fn of(bound: Bound, limit: u64, report: &AllocReport) -> Option<Self> {
        let actual = report.total(bound.describe().0);
        let is_broken = actual > limit || (bound == Bound::ExactAllocations && actual < limit);
        is_broken.then_some(Self { bound, limit, actual })
    }

    fn describe(&self) -> String {
        let (metric, words, _) = self.bound.describe();
        let noun = if metric == Metric::Allocations { "allocation" } else { "byte" };
        format!(
            "{}{words}, {} {} ({}{})",
            Number::counted(self.actual, noun),
            if self.bound == Bound::ExactAllocations { "expected" } else { "limit" },
            Number::Count(self.limit),
            if self.actual > self.limit { '+' } else { '-' },
            Number::Count(self.actual.abs_diff(self.limit)),
        )
    }
}

/// The first line stays whole, so that `should_panic(expected = …)` matches at any width.
fn open(title: &str, broken: &[Excess], report: &AllocReport, page: &mut Page) -> String {
    page.paragraph(&format!(
        "  {}; {} requested in {}, of which {} by realloc",
        report.facts().circumstances(),
        Number::counted(report.bytes(), "byte"),
        Number::counted(report.allocations(), "allocation"),
        Number::Count(report.reallocations()),
    ));
    page.blank();
    let excesses: Vec<String> = broken.iter().map(Excess::describe).collect();
    text::escape(&format!("{title}: {}", excesses.join("; "))) + "\n"
}

fn write_changes(page: &mut Page, title: &str, old: &Record, report: &AllocReport) -> bool {
    let diff = old.tally.diff(&Tally::of(report.contexts()), report.presentation());
    if !diff.changes().is_empty() {
        page.paragraph(title);
        text::write_diff(page, &diff);
    }
    !diff.changes().is_empty()
}

fn write_label_advice(page: &mut Page, report: &AllocReport) {
    let labels: BTreeSet<Label> = report.sites().iter().filter_map(Site::label).collect();
    for label in labels {
        let labelled = report.sites().iter().filter(|site| site.label() == Some(label));
        let count = Number::counted(labelled.map(Site::allocations).sum(), "allocation");
        let advice = match label {
            Label::TestOutput => "libtest's capture of println!, which --nocapture turns off",
            Label::OneTime => "a one-time initialiser, which check_warm runs beforehand",
            Label::Panic => "a panic, which allocates far more with RUST_BACKTRACE=1",
            _ => "starting threads, whose own work is counted only if they enter the scope",
        };
        page.blank();
        page.paragraph(&format!("{count} came from {advice}."));
    }
}

pub(super) fn over_budget(
    name: &str,
    broken: &[Excess],
    report: &AllocReport,
    history: Option<Record>,
) -> String {
    let is_over = broken.iter().any(|excess| excess.actual > excess.limit);
    let name = if name.is_empty() { String::new() } else { format!(" \"{name}\"") };
    let title = format!("allocation budget{name} {}", if is_over { "exceeded" } else { "missed" });
    let mut page = Page::new(report.presentation(), false);
    let first_line = open(&title, broken, report, &mut page);

    let changed = history.as_ref().is_some_and(|old| {
        write_changes(&mut page, "Changed since this check last passed here:", old, report)
    });
    let live_bound = broken.iter().find(|excess| excess.bound.needs_live_heap());
    if let Some(excess) = live_bound {
        let (metric, words, _) = excess.bound.describe();
        page.paragraph(&format!("Blocks and bytes{words}:"));
        let blocks =
            if metric == Metric::PeakBytes { Metric::PeakBlocks } else { Metric::LiveBlocks };
        text::every_site(&mut page, report.sites(), blocks, metric);
    } else if !changed && report.allocations() > 0 {
        page.paragraph(match history {
            Some(_) => "No site has changed since this check last passed here. Every site:",
            None => "This check has not passed here yet. Every site:",
        });
        text::every_site(&mut page, report.sites(), Metric::Allocations, Metric::Bytes);
    }
    write_label_advice(&mut page, report);

    let setter = |excess: &Excess| format!(".{}({})", excess.bound.describe().2, excess.actual);
    page.blank();
    page.paragraph(&format!(
        "If this is intended, set {}.",
        broken.iter().map(setter).collect::<String>()
    ));
    first_line + &page.finish()
}

#[cfg(feature = "baselines")]
pub(super) fn over_baseline(
    title: &str,
    broken: &[Excess],
    report: &AllocReport,
    baseline: &Record,
) -> String {
    let mut page = Page::new(report.presentation(), false);
    let first_line = open(title, broken, report, &mut page);
    write_changes(&mut page, "Changed since the baseline:", baseline, report);
    write_label_advice(&mut page, report);
    page.blank();
    page.paragraph("If this is intended, run the test with STACKSPY_UPDATE=1 and commit the file.");
    first_line + &page.finish()
}
