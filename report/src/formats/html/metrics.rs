//! The metrics that a page offers, and how it writes and joins their numbers.

use serde::Serialize;
use stackspy_model::Metric::{self, *};
use stackspy_model::internals::MetricInternals;
use stackspy_model::scan::Moment;
use stackspy_model::{Joining, Kind, Recording, Unit, View};

use crate::text::{self, Scale};
use crate::views::holders;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Description {
    name: &'static str,
    title: String,
    scale: Scale,
    /// What the metric's values are divided by, for each side.
    divisors: Vec<u64>,
    is_decimal: bool,
    is_per_iteration: bool,
    /// How the metric adds up over time; `None` if no time axis has it.
    joining: Option<Joining>,
    /// The indices of the metrics beside this one in a table of sites.
    companions: Vec<usize>,
    is_size_class: bool,
}

pub(super) struct Metrics {
    /// The metrics. Those that a time axis has come first.
    pub(super) all: Vec<Metric>,
    /// The index of the metric that the text report begins with.
    pub(super) first: usize,
}

impl Metrics {
    /// The metrics of one recording, or of two. The first side is the new one.
    pub(super) fn new(sides: &[&Recording]) -> Self {
        let (facts, totals) = (&sides[0].facts, sides[0].totals());
        let has_peak = text::has_peak(facts, &totals);
        let mut all = match facts.kind {
            Kind::Alloc => vec![Bytes, Allocations],
            Kind::Live if has_peak => {
                vec![PeakBytes, PeakBlocks, LiveBytes, LiveBlocks, Bytes, Allocations]
            }
            Kind::Live => vec![LiveBytes, LiveBlocks, Bytes, Allocations],
            Kind::Cpu | Kind::Wall => vec![Nanoseconds, Samples],
            Kind::Async => vec![Nanoseconds, Waits, Tasks],
            Kind::Trace | Kind::Folded | Kind::Pprof => vec![sides[0].metric()],
        };
        if facts.kind == Kind::Live {
            let details =
                [HeldPeakBytes, HeldBytes, LostBytes, KeptBytes, UntouchedBytes, Temporary];
            let details = details.into_iter().chain(Metric::SIZE_CLASSES.map(|(class, _)| class));
            all.extend(details.filter(|&metric| totals.get(metric) > 0));
        }
        let usual = if facts.kind == Kind::Live && sides.len() > 1 { LiveBytes } else { all[0] };
        let of_tree = match text::main_view(sides[0]) {
            View::Holders
                if sides.len() == 1
                    && holders::moments(sides[0]).first() == Some(&Moment::Peak) =>
            {
                Some(HeldPeakBytes)
            }
            View::Holders | View::Lost => Some(HeldBytes),
            _ => None,
        };
        let of_tree = of_tree.filter(|metric| all.contains(metric));
        let first =
            of_tree.or(sides[0].presentation.metric).or(facts.default_metric).unwrap_or(usual);
        let first = all.iter().position(|&metric| metric == first).unwrap_or_else(|| {
            all.push(first);
            all.len() - 1
        });
        Self { all, first }
    }

    pub(super) fn describe(&self, sides: &[&Recording]) -> Vec<Description> {
        let describe = |&metric: &Metric| {
            let has_temporaries = metric == Allocations;
            let companions =
                [metric.companion()].into_iter().chain(has_temporaries.then_some(Temporary));
            let index = |wanted| self.all.iter().position(|&metric| metric == wanted);
            let in_unit = if metric.unit() == Unit::Millionths { 1_000_000 } else { 1u64 };
            let divisor = |side: &&Recording| {
                in_unit.saturating_mul(side.facts.divisor(metric).map_or(1, |count| count.get()))
            };
            let is_per_iteration = sides[0].facts.divisor(metric).is_some();
            Description {
                name: metric.name(),
                title: text::escape(&sides[0].facts.title_of(metric)),
                scale: Scale::of(metric.unit()),
                divisors: sides.iter().map(divisor).collect(),
                is_decimal: is_per_iteration || in_unit > 1,
                is_per_iteration,
                joining: metric.is_on_time_axis().then(|| metric.joining()),
                companions: companions.filter_map(index).collect(),
                is_size_class: Metric::SIZE_CLASSES.iter().any(|&(class, _)| class == metric),
            }
        };
        self.all.iter().map(describe).collect()
    }
}
