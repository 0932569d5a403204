//! The `contexts` and `sites` views, and their split by thread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::internals::MetricInternals;
use stackspy_model::{Facts, Kind, Metric, Recording, Values, View};

use super::heading::{FactsText, has_details, has_peak};
use super::table::Detail;
use super::{Number, Page, Row, Table, owners};
use crate::views::context::{self, Context, Site};
use crate::views::selector::Certainty;

/// How many of the heaviest threads get a report of their own.
const THREADS_IN_DETAIL: usize = 3;

pub(super) fn write(page: &mut Page, recording: &Recording, view: View) {
    let (contexts, hidden) = context::contexts(recording);
    if !hidden.is_zero() {
        let count = Number::counted(hidden.get(Metric::Allocations), "allocation");
        let bytes = Number::Bytes(hidden.get(Metric::Bytes));
        page.paragraph(&format!("The filter hides {count} of {bytes}."));
    }
    if contexts.iter().all(|context| context.thread().is_none()) {
        return write_view(page, recording, view, &recording.facts.name, contexts);
    }
    let mut threads: BTreeMap<String, (Values, Vec<Context>)> = BTreeMap::new();
    for context in contexts {
        let thread = threads.entry(context.thread().unwrap_or_default().to_owned()).or_default();
        thread.0 += &context.values;
        thread.1.push(context);
    }
    let mut threads: Vec<_> = threads.into_iter().collect();
    let ranking = recording.presentation.metric.unwrap_or(Metric::Allocations);
    let metrics = [ranking, ranking.companion()];
    threads.sort_by_key(|(_, (values, _))| Reverse(metrics.map(|metric| values.get(metric))));
    // Under `cargo test` each thread is a test, and all are wanted.
    let limit = recording.presentation.limit.map_or(usize::MAX, |_| recording.presentation.rows());
    let total: Values = threads.iter().map(|(_, (values, _))| values).sum();
    let facts = &recording.facts;
    let histogram = Histogram { facts, metrics: &metrics, total, noun: "thread", limit };
    let row = |name: &&String| Row { lead: (*name).clone(), ..Row::default() };
    let items = threads.iter().map(|(name, (values, _))| (values, name));
    histogram.write(page, &recording.facts.name, items.collect(), row);
    for (name, (_, contexts)) in threads.into_iter().take(THREADS_IN_DETAIL) {
        write_view(page, recording, view, &name, contexts);
    }
}

/// The metric of the first histogram.
pub(super) fn leading_metric(recording: &Recording) -> Metric {
    histograms(recording, View::Sites).first().map_or(Metric::Bytes, |metrics| metrics[0])
}

/// For each histogram, the metric that ranks it and then those shown beside it.
fn histograms(recording: &Recording, view: View) -> Vec<Vec<Metric>> {
    if let Some(metric) = recording.presentation.metric {
        return vec![vec![metric, metric.companion()]];
    }
    let mut all = usual_histograms(recording, view);
    if let Some(default) = recording.facts.default_metric {
        let known = all.iter().position(|metrics| metrics[0] == default);
        let leading = known.map_or_else(|| vec![default, default.companion()], |at| all.remove(at));
        all.insert(0, leading);
    }
    all
}

fn usual_histograms(recording: &Recording, view: View) -> Vec<Vec<Metric>> {
    use Metric::*;
    let settings = &recording.presentation;
    let (bytes, instances) = (settings.bytes != Some(false), settings.instances != Some(false));
    let totals = recording.totals();
    let has_details = has_details(&recording.facts, &totals);
    let choices: &[(bool, &'static [Metric])] = match (recording.facts.kind, view) {
        (Kind::Live, _) => &[
            (bytes && has_peak(&recording.facts, &totals), &[PeakBytes, PeakBlocks]),
            (bytes, &[LiveBytes, LiveBlocks]),
            (instances && !has_details, &[Allocations, Bytes]),
            (instances && has_details, &[Allocations, Bytes, Temporary]),
        ],
        (_, View::Sites) => &[(bytes, &[Bytes, Allocations]), (instances, &[Allocations, Bytes])],
        _ => &[(bytes, &[Bytes]), (instances, &[Allocations])],
    };
    choices.iter().filter(|(shown, _)| *shown).map(|&(_, metrics)| metrics.to_vec()).collect()
}

fn write_view(
    page: &mut Page,
    recording: &Recording,
    view: View,
    name: &str,
    contexts: Vec<Context>,
) {
    let total: Values = contexts.iter().map(|context| &*context.values).sum();
    let histograms = histograms(recording, view);
    let histograms = histograms.iter().map(|metrics| Histogram {
        facts: &recording.facts,
        metrics,
        total: total.clone(),
        noun: if view == View::Sites { "site" } else { "context" },
        limit: recording.presentation.rows(),
    });
    if view == View::Sites {
        let sites = context::sites(contexts);
        for histogram in histograms {
            let items = sites.iter().map(|site| (&*site.values, site)).collect();
            histogram.write(page, name, items, |site| site_row(site, histogram.metrics[0]));
        }
    } else {
        for histogram in histograms {
            let items = contexts.iter().map(|context| (&*context.values, context)).collect();
            histogram
                .write(page, name, items, |context| context_row(context, histogram.metrics[0]));
        }
    }
}

struct Histogram<'a> {
    facts: &'a Facts,
    metrics: &'a [Metric],
    total: Values,
    noun: &'static str,
    limit: usize,
}

impl Histogram<'_> {
    fn write<T>(
        &self,
        page: &mut Page,
        name: &str,
        mut items: Vec<(&Values, T)>,
        describe: impl Fn(&T) -> Row,
    ) {
        let ranking = self.metrics[0];
        items.retain(|(values, _)| values.get(ranking) > 0);
        items.sort_by_key(|(values, _)| Reverse(values.get(ranking)));
        page.blank();
        page.title(&format!(
            "{} in {name}: {}, {}",
            ranking.title(),
            Number::counted(items.len() as u64, self.noun),
            self.facts.total(ranking, self.total.get(ranking))
        ));
        if items.is_empty() {
            return;
        }
        let (shown, cut) = items.split_at(self.limit.min(items.len()));
        let mut rows = Vec::new();
        for (values, item) in shown {
            let mut row = self.fill(describe(item), values);
            if self.metrics[1..].contains(&Metric::Temporary) {
                row.details.push(size_spread(values));
            }
            rows.push(Row { weight: values.get(ranking), ..row });
        }
        if !cut.is_empty() {
            let row = Row::of_more(cut.len(), self.noun, Vec::new());
            rows.push(self.fill(row, &cut.iter().map(|(values, _)| *values).sum()));
        }
        let mut columns: Vec<_> = self.metrics.iter().map(|&m| column_name(m).to_owned()).collect();
        columns.insert(1, "share".to_owned());
        Table { subject: self.noun.to_owned(), columns, rows }.write(page);
    }

    fn fill(&self, row: Row, values: &Values) -> Row {
        let ranking = self.metrics[0];
        let mut numbers: Vec<_> = self
            .metrics
            .iter()
            .map(|&metric| self.facts.number(metric, values.get(metric)))
            .collect();
        numbers.insert(1, Number::Share(values.get(ranking), self.total.get(ranking)));
        Row { numbers, ..row }
    }
}

pub(super) fn column_name(metric: Metric) -> &'static str {
    match metric {
        Metric::Allocations => "allocs",
        Metric::PeakBlocks | Metric::LiveBlocks | Metric::LostBlocks => "blocks",
        Metric::Temporary => "temporary",
        Metric::Reallocations => "reallocs",
        _ if metric.unit() == stackspy_model::Unit::Bytes => "bytes",
        size_class => size_class.title(),
    }
}

fn context_row(context: &Context, ranking: Metric) -> Row {
    let leads = ["    in "].into_iter().chain(std::iter::repeat("  from "));
    let details = leads.zip(context.frames()).map(|(lead, frame)| Detail::of_frame(lead, frame));
    let mut details = details.collect();
    add_users_caller(&mut details, std::slice::from_ref(context), ranking);
    Row {
        lead: context::heading_of(std::slice::from_ref(context), ranking),
        details,
        ..Row::default()
    }
}

pub(super) fn site_row(site: &Site, ranking: Metric) -> Row {
    let callers = site.contexts().iter();
    let callers =
        callers.filter_map(|context| Some((context.frames().get(1)?, context.value(ranking))));
    let mut details = vec![Detail::of_frame("    in ", site.frame())];
    details.extend(Detail::of_callers("  from ", callers, site.value(ranking), Certainty::Exact));
    add_users_caller(&mut details, site.contexts(), ranking);
    Row { lead: context::heading_of(site.contexts(), ranking), details, ..Row::default() }
}

/// For a site in a dependency, adds the user's nearest frame unless that is shown already.
fn add_users_caller(details: &mut Vec<Detail>, contexts: &[Context], ranking: Metric) {
    let is_new = |caller: &Detail| details.iter().all(|shown| shown.frame != caller.frame);
    details.extend(owners::users_caller_of("   for ", contexts, ranking).filter(is_new));
}

fn size_spread(values: &Values) -> Detail {
    let total = values.get(Metric::Allocations);
    let classes = Metric::SIZE_CLASSES.iter().filter(|&&(class, _)| values.get(class) > 0);
    let shares = classes.map(|&(class, _)| {
        format!("{} {}", Number::Share(values.get(class), total).within(4), class.title())
    });
    Detail {
        lead: format!(" sizes {}", shares.collect::<Vec<_>>().join(", ")),
        ..Detail::default()
    }
}
