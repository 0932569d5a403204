//! Compares two profiles, and gates on the totals that the comparison shows.

mod gate;
mod suites;

use std::collections::BTreeMap;

use stackspy_model::internals::MetricInternals;
use stackspy_model::scan::Moment;
use stackspy_model::{Kind, Metric, Recording, View};

pub use self::gate::Comparison;
use self::gate::{Total, metrics, objection};
pub use self::suites::{Suites, compare_suites};
use crate::text::differences::Measure;
use crate::text::{self, Page};
use crate::views::changes::{self, Divisors, Weights};
use crate::views::futures::places;
use crate::views::parts::Split;

/// How many of the threads or values that have changed most get tables of their own.
const PARTS_IN_DETAIL: usize = 3;

/// Compares two recordings, which must be of one kind. If they are what shrank and what grew in one
/// file, that `is_net_change`.
pub fn compare(mut sides: [Recording; 2], is_net_change: bool, colour: bool) -> Comparison {
    let (settings, metrics) = (sides[1].presentation.clone(), metrics(&sides));
    for side in &mut sides {
        side.presentation.by_thread = None;
        if side.facts.kind == Kind::Async && settings.chosen(&[View::Histogram]).is_none() {
            *side = places::by_place(side, text::futures::lead_of);
        }
        if side.facts.kind == Kind::Folded && metrics == [Metric::Millionths] {
            side.add_decimals();
        }
    }
    let mut page = Page::new(&settings, colour);
    text::differences::write_heading(&mut page, &sides, is_net_change);
    let mut totals = Vec::new();
    let tree =
        settings.chosen(&[View::Sites, View::Contexts, View::Histogram, View::Holders, View::Lost]);
    let only_trees = matches!(tree, Some(View::Holders | View::Lost))
        && sides.iter().all(|side| !side.scans.is_empty());
    if only_trees || (tree.is_none() && settings.metric.is_none()) {
        totals = write_trees(&mut page, &sides, tree);
    }
    for metric in metrics.into_iter().filter(|_| !only_trees) {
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

/// Writes the holders that have changed, if both heaps were scanned, and returns the totals that they show.
fn write_trees(page: &mut Page, sides: &[Recording; 2], view: Option<View>) -> Vec<Total> {
    let trees = [
        (Moment::Now, Metric::LiveBytes),
        (Moment::Peak, Metric::PeakBytes),
        (Moment::Now, Metric::LostBytes),
    ];
    let is_wanted = |&(_, metric): &(Moment, Metric)| match view {
        Some(View::Lost) => metric == Metric::LostBytes,
        Some(_) => sides[1].presentation.metric.map_or(metric != Metric::LostBytes, |asked| {
            [asked, asked.companion()].contains(&metric)
        }),
        None => true,
    };
    let write = |(moment, metric): (Moment, Metric)| {
        let bytes = text::heap::write_changes(page, sides, moment, metric == Metric::LostBytes)?;
        let name = if metric == Metric::LostBytes {
            metric.name().to_owned()
        } else {
            format!("{} by holder", metric.name())
        };
        // The tables of sites have the other totals, and exactly.
        (view.is_some() || metric == Metric::LostBytes).then(|| Total {
            name,
            metric,
            amounts: bytes.map(|bytes| bytes as f64),
        })
    };
    trees.into_iter().filter(is_wanted).filter_map(write).collect()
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
