//! The message of a broken budget: limit and actual, then what changed, then what to do.

use std::collections::BTreeSet;

use stackspy_model::{Metric, Recording};
use stackspy_report::text::{self, FactsText, Number, Page};
use stackspy_report::{Label, ProfileContents, Site, Tally};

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
    MaxLostBytes,
}

impl Bound {
    /// The metric that the bound limits.
    pub(super) fn metric(self) -> Metric {
        let [count, bytes] = self.metrics();
        if matches!(self, Self::MaxAllocations | Self::ExactAllocations) { count } else { bytes }
    }

    /// The metrics of the blocks and the bytes that the bound is about.
    pub(super) fn metrics(self) -> [Metric; 2] {
        match self {
            Self::MaxPeakBytes => [Metric::PeakBlocks, Metric::PeakBytes],
            Self::MaxLiveBytes => [Metric::LiveBlocks, Metric::LiveBytes],
            Self::MaxLostBytes => [Metric::LostBlocks, Metric::LostBytes],
            _ => [Metric::Allocations, Metric::Bytes],
        }
    }

    pub(super) fn words(self) -> &'static str {
        match self {
            Self::MaxAllocations | Self::ExactAllocations => "",
            Self::MaxBytes => " requested",
            Self::MaxPeakBytes => " at the peak",
            Self::MaxLiveBytes => " left alive",
            Self::MaxLostBytes => " lost",
        }
    }

    fn method(self) -> &'static str {
        match self {
            Self::MaxAllocations => "max_allocations",
            Self::ExactAllocations => "exact_allocations",
            Self::MaxBytes => "max_bytes",
            Self::MaxPeakBytes => "max_peak_bytes",
            Self::MaxLiveBytes => "max_live_bytes",
            Self::MaxLostBytes => "max_lost_bytes",
        }
    }

    /// An amount in words, such as `150 bytes at the peak`.
    pub(super) fn amount(self, amount: u64) -> String {
        let noun = if self.metric() == Metric::Allocations { "allocation" } else { "byte" };
        Number::counted(amount, noun) + self.words()
    }

    pub(super) fn needs_live_heap(self) -> bool {
        matches!(self, Self::MaxPeakBytes | Self::MaxLiveBytes | Self::MaxLostBytes)
    }
}

/// A limit that was broken.
pub(super) struct Excess {
    pub(super) bound: Bound,
    limit: u64,
    actual: u64,
}

impl Excess {
    pub(super) fn of(bound: Bound, limit: u64, report: &AllocReport) -> Option<Self> {
        let actual = report.total(bound.metric());
        let is_broken = actual > limit || (bound == Bound::ExactAllocations && actual < limit);
        is_broken.then_some(Self { bound, limit, actual })
    }

    fn describe(&self) -> String {
        format!(
            "{}, {} {} ({}{})",
            self.bound.amount(self.actual),
            if self.bound == Bound::ExactAllocations { "expected" } else { "limit" },
            Number::Count(self.limit),
            if self.actual > self.limit { '+' } else { '-' },
            Number::Count(self.actual.abs_diff(self.limit)),
        )
    }
}

pub(super) fn list(broken: &[Excess]) -> String {
    broken.iter().map(Excess::describe).collect::<Vec<_>>().join("; ")
}

pub(super) fn write_circumstances(page: &mut Page, report: &AllocReport) {
    page.paragraph(&format!(
        "  {}; {} requested in {}, of which {} by realloc",
        report.facts().circumstances(),
        Number::counted(report.bytes(), "byte"),
        Number::counted(report.allocations(), "allocation"),
        Number::Count(report.reallocations()),
    ));
    page.blank();
}

/// Lists the sites whose `metrics` differ from a saved tally's, and says whether there are any.
pub(super) fn write_changes(
    page: &mut Page,
    title: &str,
    old: &Tally,
    metrics: [Metric; 2],
    ranking: Metric,
    report: &AllocReport,
) -> bool {
    let new = Tally::of_metrics(report.contexts(), metrics);
    let diff = old.renamed_as_in(&new).diff_by(&new, report.presentation(), ranking);
    if !diff.changes().is_empty() {
        page.paragraph(title);
        text::write_diff(page, &diff);
    }
    !diff.changes().is_empty()
}

/// Writes what to do next. Each piece of advice is followed by an empty line.
pub(super) fn write_advice(page: &mut Page, report: &AllocReport) {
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
        page.paragraph(&format!("{count} came from {advice}."));
        page.blank();
    }
    // What the build lacks may be why a site above is not the one expected.
    for note in &Recording::of(report.profile()).facts.notes {
        page.paragraph(&format!("note: {note}"));
        page.blank();
    }
}

pub(super) fn over_budget(
    name: &str,
    broken: &[Excess],
    report: &AllocReport,
    history: Option<Record>,
) -> String {
    let mut page = Page::uncut(report.presentation());
    write_circumstances(&mut page, report);

    let breaks_count = broken.iter().any(|excess| excess.bound.metric() == Metric::Allocations);
    let ranking = if breaks_count { Metric::Allocations } else { Metric::Bytes };
    let all = [Metric::Allocations, Metric::Bytes];
    let changed = history.as_ref().is_some_and(|old| {
        let title = "Changed since this check last passed here:";
        write_changes(&mut page, title, &old.tally, all, ranking, report)
    });
    let bounds = || broken.iter().map(|excess| excess.bound);
    for bound in bounds().filter(|bound| bound.needs_live_heap()) {
        if bound == Bound::MaxLostBytes {
            text::write_lost(&mut page, Recording::of(report.profile()));
            continue;
        }
        page.paragraph(&format!("Blocks and bytes{}:", bound.words()));
        text::every_site(&mut page, report.sites(), bound.metrics(), bound.metric());
    }
    if !changed && report.allocations() > 0 && !bounds().all(Bound::needs_live_heap) {
        page.paragraph(match history {
            Some(_) => "No site has changed since this check last passed here. Every site:",
            None => "This check has not passed here yet. Every site:",
        });
        text::every_site(&mut page, report.sites(), all, ranking);
    }
    page.blank();
    write_advice(&mut page, report);

    let setter = |excess: &Excess| format!(".{}({})", excess.bound.method(), excess.actual);
    page.paragraph(&format!(
        "If this is intended, set {}.",
        broken.iter().map(setter).collect::<String>()
    ));
    let is_over = broken.iter().any(|excess| excess.actual > excess.limit);
    let name = if name.is_empty() { String::new() } else { format!(" \"{name}\"") };
    let title = format!("allocation budget{name} {}", if is_over { "exceeded" } else { "missed" });
    // The first line stays whole, so that `should_panic(expected = …)` matches at any width.
    text::escape(&format!("{title}: {}", list(broken))) + "\n" + &page.finish()
}
