//! Compares two suites test by test.

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Metric, Recording, Values};

use super::gate::{Comparison, Total, metrics, objection};
use crate::text::differences::{Measure, percent};
use crate::text::{self, FactsText, Number, Page};
use crate::views::changes::{self, Divisors, Weights};
use crate::views::selector::Selector;

/// With fewer samples on both sides, chance alone moves a time by more than a tenth.
const LEAST_SAMPLES: u64 = 100;

/// The profiles of two runs of a suite.
#[derive(Default)]
pub struct Suites {
    /// The old and the new profile of each test that both runs have. Each pair is of one kind.
    pub pairs: Vec<[Recording; 2]>,
    /// The profiles that only the new run has.
    pub added: Vec<Recording>,
    /// The profiles that only the old run has.
    pub removed: Vec<Recording>,
}

/// One test whose totals differ.
struct Changed<'a> {
    sides: &'a [Recording; 2],
    /// The totals that differ, those over the limit first.
    totals: Vec<Total>,
    is_over: bool,
}

impl Changed<'_> {
    /// The largest factor by which a total has grown, or the smallest by which all have shrunk.
    fn growth(&self) -> f64 {
        self.totals.iter().map(|total| total.amounts[1] / total.amounts[0]).fold(0.0, f64::max)
    }

    fn write(&self, page: &mut Page) {
        let describe = |total: &Total| {
            let [old, new] = total.amounts.map(|it| Number::Decimal(total.metric, it));
            format!("{} {old} → {new} ({})", total.metric.name(), percent(total.amounts))
        };
        page.blank();
        page.title(&self.sides[1].facts.name);
        page.paragraph(&format!(
            "  {}",
            Vec::from_iter(self.totals.iter().map(describe)).join(", ")
        ));
        let (metric, view) = (self.totals[0].metric, text::view_of_comparison(&self.sides[1]));
        let divisors = Divisors::of(self.sides, metric);
        let measure =
            Measure { metric, title: String::new(), divisors, view, is_net_change: false };
        measure.write_briefly(page, &changes::of(self.sides, view, metric));
    }
}

fn totals_of(sides: &[Recording; 2]) -> Vec<Total> {
    let shown = sides.each_ref().map(|side| {
        Selector::for_text(side).exported().map(|(sample, _)| &sample.values).sum::<Values>()
    });
    let total = |metric: Metric| Total {
        name: format!("{} of {}", metric.name(), sides[1].facts.name),
        metric,
        amounts: Divisors::of(sides, metric)
            .divide(Weights(shown.each_ref().map(|it| it.get(metric)))),
    };
    // A test's allocations tell most, and they come last in a single profile's comparison.
    metrics(sides).into_iter().rev().map(total).collect()
}

fn has_too_few_samples(sides: &[Recording; 2]) -> bool {
    sides
        .iter()
        .all(|it| it.facts.kind.is_sampled() && it.totals().get(Metric::Samples) < LEAST_SAMPLES)
}

/// Compares two suites. The tests that have grown by more than `allowed` percent come first.
pub fn compare_suites(suites: &Suites, allowed: Option<f64>, colour: bool) -> Comparison {
    let (thin, judged): (Vec<_>, Vec<_>) =
        suites.pairs.iter().partition(|it| has_too_few_samples(it));
    let mut refusal = judged
        .is_empty()
        .then(|| "the folders have no profile in common that can be judged".to_owned());
    let mut changed = Vec::new();
    for &sides in &judged {
        let mut totals = totals_of(sides);
        let cause = objection(sides, &totals, false);
        refusal = refusal.or(cause.map(|cause| format!("for {}, {cause}", sides[1].facts.name)));
        totals.retain(|total| total.amounts[0] != total.amounts[1]);
        let is_over = |total: &Total| allowed.is_some_and(|allowed| total.is_over(allowed));
        totals.sort_by_key(|total| !is_over(total));
        if let Some(is_over) = totals.first().map(is_over) {
            changed.push(Changed { sides, totals, is_over });
        }
    }
    changed.sort_by(|a, b| b.is_over.cmp(&a.is_over).then(b.growth().total_cmp(&a.growth())));

    let mut all =
        suites.pairs.iter().map(|sides| &sides[1]).chain(&suites.added).chain(&suites.removed);
    let first = all.next();
    let settings = first.map(|it| it.presentation.clone()).unwrap_or_default();
    let noun = first.map_or("profile", text::suites::noun);
    let mut page = Page::new(&settings, colour);
    let count = |count: usize| Number::Count(count as u64);
    let over = changed.iter().filter(|it| it.is_over).count();
    let verdict =
        allowed.map(|allowed| format!(", and {} grew by more than {allowed}%", count(over)));
    page.title(&format!(
        "stackspy: {} of {} changed{}; {} new, {} gone",
        count(changed.len()),
        Number::counted(judged.len() as u64, noun),
        verdict.unwrap_or_default(),
        count(suites.added.len()),
        count(suites.removed.len()),
    ));
    if !thin.is_empty() {
        page.paragraph(&format!(
            "Not judged, with under {LEAST_SAMPLES} samples of time: {}",
            count(thin.len())
        ));
    }
    // Every test that fails the gate is shown, unless a limit was asked for.
    let rows = if settings.limit.is_some() { settings.rows() } else { settings.rows().max(over) };
    changed.iter().take(rows).for_each(|test| test.write(&mut page));
    if let Some(more @ 1..) = changed.len().checked_sub(rows) {
        page.blank();
        page.paragraph(&format!("{} more changed (--limit all)", count(more)));
    }
    for (title, recordings) in [("New", &suites.added), ("Gone", &suites.removed)] {
        write_list(&mut page, title, recordings, settings.limit.map_or(usize::MAX, |_| rows));
    }
    let totals = changed.into_iter().flat_map(|test| test.totals).collect();
    Comparison { text: page.finish(), totals, objection: refusal }
}

fn write_list(page: &mut Page, title: &str, recordings: &[Recording], rows: usize) {
    if recordings.is_empty() {
        return;
    }
    page.blank();
    page.title(&format!("{title}:"));
    for recording in recordings.iter().take(rows) {
        let (facts, metric) = (&recording.facts, recording.metric());
        let total = facts.total(metric, recording.totals().get(metric));
        page.paragraph(&format!("  {}, {total}", facts.name));
    }
    if let Some(more @ 1..) = recordings.len().checked_sub(rows) {
        page.paragraph(&format!("  {} more (--limit all)", Number::Count(more as u64)));
    }
}
