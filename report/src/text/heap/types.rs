//! The `types` view.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Metric, Recording, SaturatingSum, StackTraceEntry, Values};

use crate::text::section::{Section, table_of};
use crate::text::table::Detail;
use crate::text::{FactsText, Number, Row, has_peak};
use crate::views::selector::{Certainty, Selector};
use crate::views::types::{self, UNKNOWN_TYPE};

#[derive(Default)]
struct Sum<'a> {
    values: Values,
    /// For each stack, the user's nearest frame or else the site, with its values.
    places: Vec<(&'a StackTraceEntry, &'a Values)>,
}

pub(super) fn sections(recording: &Recording, limit: usize) -> Vec<Section> {
    let (selector, mut sums) =
        (Selector::for_text(recording), BTreeMap::<Option<String>, Sum>::new());
    for (sample, visible) in selector.exported() {
        let sum = sums.entry(types::type_of(&selector, &sample.stack).0).or_default();
        let place = selector.users_caller(sample, &visible).or(visible.first().copied());
        sum.values += &sample.values;
        sum.places.extend(place.map(|id| (recording.frame(id), &sample.values)));
    }
    let metrics = match recording.presentation.metric {
        Some(metric) => vec![metric],
        None if has_peak(&recording.facts, &recording.totals()) => {
            vec![Metric::PeakBytes, Metric::LiveBytes]
        }
        None => vec![Metric::LiveBytes],
    };
    metrics.into_iter().map(|metric| section(recording, &sums, metric, limit)).collect()
}

fn section(
    recording: &Recording,
    sums: &BTreeMap<Option<String>, Sum>,
    metric: Metric,
    limit: usize,
) -> Section {
    let mut types = Vec::from_iter(sums.iter().filter(|(_, sum)| sum.values.get(metric) > 0));
    types.sort_by_key(|(_, sum)| Reverse(sum.values.get(metric)));
    let total = |is_wanted: &dyn Fn(Option<&str>) -> bool| {
        let wanted = types.iter().filter(|(name, _)| is_wanted(name.as_deref()));
        wanted.map(|(_, sum)| sum.values.get(metric)).saturating_sum()
    };
    let (whole, unknown) = (total(&|_| true), total(&|name| name.is_none()));
    let vague = total(&|name| name.is_some_and(|name| name.ends_with("<_>")));
    let facts = &recording.facts;
    let row = |&(name, sum): &(&Option<String>, &Sum)| {
        let weight = sum.values.get(metric);
        let places = sum.places.iter().map(|&(frame, values)| (frame, values.get(metric)));
        Row {
            lead: name.clone().unwrap_or_else(|| UNKNOWN_TYPE.to_owned()),
            numbers: vec![
                facts.number(metric, weight),
                Number::Share(weight, whole),
                facts.number(metric.companion(), sum.values.get(metric.companion())),
            ],
            weight,
            details: Vec::from_iter(Detail::of_callers(
                "  from ",
                places,
                weight,
                Certainty::Exact,
            )),
            ..Row::default()
        }
    };
    let [first, second] = [metric, metric.companion()].map(crate::text::allocations::column_name);
    let mut title = format!(
        "{} by type in {}: {}, {}",
        metric.title(),
        facts.name,
        Number::counted(types.len() as u64, "type"),
        facts.total(metric, whole)
    );
    if whole > 0 {
        title += &format!(", of which {} is of unknown type", Number::Share(unknown, whole));
    }
    let closing = (vague > whole / 100).then(|| {
        format!("For another {}, only the container is known.", Number::Share(vague, whole))
    });
    Section {
        title,
        table: table_of("type", &[first, "share", second], &types, limit, row),
        closing: Vec::from_iter(closing),
    }
}
