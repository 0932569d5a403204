//! Compares two profiles, and gates on the totals that the comparison shows.

use std::collections::BTreeMap;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Kind, Metric, Recording, View};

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
    let usual = if sides[1].facts.kind.is_memory() { View::Sites } else { View::Histogram };
    let view = settings.chosen(&[View::Sites, View::Contexts, View::Histogram]);
    let view = view.filter(|_| usual == View::Sites).unwrap_or(usual);
    let mut page = Page::new(&settings, colour);
    text::differences::write_heading(&mut page, &sides, is_net_change);
    let mut totals = Vec::new();
    for metric in metrics {
        let facts = &sides[1].facts;
        let name = match (facts.columns.shown(), metric) {
            (Some(column), _) => column.name.clone(),
            (None, Metric::Millionths) => "the weight".to_owned(),
            (None, _) => metric.name().to_owned(),
        };
        let divisors = Divisors::of(&sides, metric);
        let measure =
            Measure { metric, title: facts.title_of(metric), divisors, view, is_net_change };
        let rows = changes::of(&mut sides, view, metric);
        let mut add_total =
            |name, weights| totals.push(Total { name, metric, amounts: divisors.divide(weights) });
        add_total(name.clone(), rows.iter().map(|row| row.weights).sum());
        measure.write_rows(&mut page, None, &rows);
        for split in Split::asked_in(&settings) {
            let parts = changed_parts(&sides, &split, &measure);
            measure.write_parts(&mut page, &split, &parts);
            for (at, (part, weights)) in parts.iter().enumerate() {
                let title = split.title(part.as_deref());
                add_total(format!("{name} in {title}"), *weights);
                if at < PARTS_IN_DETAIL {
                    let mut only = sides.each_ref().map(|side| split.only(side, part.as_deref()));
                    measure.write_rows(
                        &mut page,
                        Some(&title),
                        &changes::of(&mut only, view, metric),
                    );
                }
            }
        }
    }
    Comparison { text: page.finish(), objection: objection(&sides, &totals, is_net_change), totals }
}

/// The threads or values whose weight has changed, most change first.
fn changed_parts(
    sides: &[Recording; 2],
    split: &Split,
    measure: &Measure,
) -> Vec<(Option<String>, Weights)> {
    let mut parts = BTreeMap::<_, Weights>::new();
    for (side, recording) in sides.iter().enumerate() {
        for (sample, _) in Selector::for_text(recording).exported() {
            parts
                .entry(split.part_of(sample))
                .or_default()
                .add(side, sample.values.get(measure.metric));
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
