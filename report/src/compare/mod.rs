//! Compares two profiles, and gates on the totals that the comparison shows.

use std::collections::BTreeMap;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Kind, Metric, Recording};

use crate::text::differences::{Measure, percent};
use crate::text::{self, FactsText, Number, Page};
use crate::views::changes::{self, Divisors, Weights};
use crate::views::parts::Split;
use crate::views::selector::Selector;

/// How many of the threads or values that have changed most get tables of their own.
const PARTS_IN_DETAIL: usize = 3;

/// A total that a comparison shows.
struct Total {
    /// The metric, with the thread or label if the total is of a part.
    name: String,
    metric: Metric,
    amounts: [f64; 2],
}

/// The differences between two profiles.
pub struct Comparison {
    /// The report.
    pub text: String,
    totals: Vec<Total>,
    /// Why the totals cannot be judged, if they cannot.
    objection: Option<String>,
}

impl Comparison {
    /// A message for each total that has grown by more than this many percent. It fails if the
    /// comparison was of nothing, or of unlike things.
    pub fn excesses(&self, allowed: f64) -> Result<Vec<String>, String> {
        if let Some(objection) = &self.objection {
            return Err(objection.clone());
        }
        let is_over =
            |Total { amounts: [old, new], .. }: &&Total| (new - old) * 100.0 > allowed * old;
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
fn metrics(sides: &[Recording; 2]) -> Vec<Metric> {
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
fn objection(sides: &[Recording; 2], totals: &[Total], is_net_change: bool) -> Option<String> {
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

/// Compares two recordings, which must be of one kind. If they are what shrank and what grew in one
/// file, that `is_net_change`.
pub fn compare(mut sides: [Recording; 2], is_net_change: bool, colour: bool) -> Comparison {
    let (settings, metrics) = (sides[1].presentation.clone(), metrics(&sides));
    for side in &mut sides {
        side.presentation.by_thread = None;
        if side.facts.kind == Kind::Folded && metrics == [Metric::Millionths] {
            side.add_decimals();
        }
    }
    let mut page = Page::new(&settings, colour);
    text::differences::write_heading(&mut page, &sides, is_net_change);
    let mut totals = Vec::new();
    for metric in metrics {
        let measure = Measure {
            metric,
            title: sides[1].facts.title_of(metric),
            divisors: Divisors::of(&sides, metric),
            view: text::view_of_comparison(&sides[1]),
            is_net_change,
        };
        totals.extend(write_metric(&mut page, &sides, &Split::asked_in(&settings), &measure));
    }
    Comparison { text: page.finish(), objection: objection(&sides, &totals, is_net_change), totals }
}

/// Writes the tables of one metric, and returns the totals that they show.
fn write_metric(
    page: &mut Page,
    sides: &[Recording; 2],
    splits: &[Split],
    measure: &Measure,
) -> Vec<Total> {
    let Measure { metric, view, divisors, .. } = *measure;
    let name = match (sides[1].facts.columns.shown(), metric) {
        (Some(column), _) => column.name.as_str(),
        (None, Metric::Millionths) => "the weight",
        (None, _) => metric.name(),
    };
    let total = |name, weights| Total { name, metric, amounts: divisors.divide(weights) };
    let rows = changes::of(sides, view, metric);
    measure.write_rows(page, None, &rows);
    let mut totals = vec![total(name.to_owned(), rows.iter().map(|row| row.weights).sum())];
    for split in splits {
        let parts = changed_parts(sides, split, measure);
        measure.write_parts(page, split, &parts);
        for (at, (part, weights)) in parts.iter().enumerate() {
            let title = split.title(part.as_deref());
            totals.push(total(format!("{name} in {title}"), *weights));
            if at < PARTS_IN_DETAIL {
                let only = sides.each_ref().map(|side| split.only(side, part.as_deref()));
                measure.write_rows(page, Some(&title), &changes::of(&only, view, metric));
            }
        }
    }
    totals
}

/// The threads or values whose weight has changed, most change first.
fn changed_parts(
    sides: &[Recording; 2],
    split: &Split,
    measure: &Measure,
) -> Vec<(Option<String>, Weights)> {
    let mut parts = BTreeMap::<_, Weights>::new();
    for (side, recording) in sides.iter().enumerate() {
        for (part, sum) in split.sums(recording, measure.metric) {
            parts.entry(part).or_default().add(side, sum);
        }
    }
    let size = |weights: Weights| measure.divisors.change(weights).abs();
    let changed = parts.into_iter().filter(|&(_, weights)| size(weights) > 0.0);
    let mut parts: Vec<_> =
        changed.map(|(part, weights)| (part.map(str::to_owned), weights)).collect();
    parts.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
    parts
}

#[cfg(test)]
mod tests;
