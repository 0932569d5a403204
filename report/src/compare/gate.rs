//! The totals of a comparison, and whether a gate may judge them.

use stackspy_model::{Kind, Metric, Recording};

use crate::text::differences::percent;
use crate::text::{self, FactsText, Number};
use crate::views::selector::Selector;

/// A total that a comparison shows.
pub(super) struct Total {
    /// The metric, with the thread or label if the total is of a part.
    pub(super) name: String,
    pub(super) metric: Metric,
    pub(super) amounts: [f64; 2],
}

impl Total {
    /// Whether the total has grown by more than this many percent.
    pub(super) fn is_over(&self, allowed: f64) -> bool {
        let [old, new] = self.amounts;
        (new - old) * 100.0 > allowed * old
    }
}

/// The differences between two profiles, or between two suites of them.
pub struct Comparison {
    /// The report.
    pub text: String,
    pub(super) totals: Vec<Total>,
    /// Why the totals cannot be judged, if they cannot.
    pub(super) objection: Option<String>,
}

impl Comparison {
    /// A message for each total that has grown by more than this many percent. It fails if the
    /// comparison was of nothing, or of unlike things.
    pub fn excesses(&self, allowed: f64) -> Result<Vec<String>, String> {
        if let Some(objection) = &self.objection {
            return Err(objection.clone());
        }
        let is_over = |total: &&Total| total.is_over(allowed);
        let describe = |Total { name, metric, amounts }: &Total| {
            let [by, old, new] = [amounts[1] - amounts[0], amounts[0], amounts[1]]
                .map(|it| Number::Decimal(*metric, it));
            let percent = percent(*amounts);
            format!(
                "{name} grew by {by}, from {old} to {new} ({percent}), and the limit is {allowed}%"
            )
        };
        Ok(self.totals.iter().filter(is_over).map(describe).collect())
    }
}

/// The metrics to compare, in the order of their tables.
pub(super) fn metrics(sides: &[Recording; 2]) -> Vec<Metric> {
    let [old, new] = sides;
    let has_peak = sides.iter().all(|side| text::has_peak(&side.facts, &side.totals()));
    let mut metrics = match (new.presentation.metric, new.facts.kind) {
        (None, Kind::Live) if has_peak => {
            vec![Metric::LiveBytes, Metric::PeakBytes, Metric::Bytes, Metric::Allocations]
        }
        (None, Kind::Live) => vec![Metric::LiveBytes, Metric::Bytes, Metric::Allocations],
        (None, Kind::Alloc) => vec![Metric::Bytes, Metric::Allocations],
        (None, _) if old.metric() == Metric::Millionths => vec![Metric::Millionths],
        _ => return vec![new.metric()],
    };
    metrics.sort_by_key(|&metric| Some(metric) != new.facts.default_metric);
    metrics
}

/// Why no gate may judge two recordings, if so.
pub(super) fn objection(
    sides: &[Recording; 2],
    totals: &[Total],
    is_net_change: bool,
) -> Option<String> {
    let [old, new] = sides.each_ref().map(|side| &side.facts);
    // In an exact profile of allocations, 0 is a measurement too, unless a filter hides it all.
    let measures_zero = |side: &Recording| {
        let facts = &side.facts;
        let is_exact =
            facts.kind.is_memory() && facts.build.is_some() && facts.sample_every.is_none();
        is_exact
            && (side.samples.is_empty() || Selector::for_text(side).exported().next().is_some())
    };
    let is_blank = |side: usize| {
        totals.iter().all(|total| total.amounts[side] == 0.0) && !measures_zero(&sides[side])
    };
    let has_allocated = |side: &Recording| side.facts.kind.is_memory() && !side.samples.is_empty();
    if is_net_change {
        Some("the file has only changes, and no totals to measure them against".to_owned())
    } else if old.build.and(new.build).is_some() && old.circumstances() != new.circumstances() {
        Some(format!(
            "one profile is of {}, and the other of {}",
            old.circumstances(),
            new.circumstances()
        ))
    } else if is_blank(0) && is_blank(1) {
        Some("neither profile has anything of what was chosen".to_owned())
    } else if is_blank(1) && !has_allocated(&sides[1]) {
        Some("the new profile has nothing of what was chosen".to_owned())
    } else {
        None
    }
}
