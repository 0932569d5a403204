//! The table of the processes that one report adds up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::internals::MetricInternals;
use stackspy_model::labels::PROCESS;
use stackspy_model::{Kind, Metric, Recording, Values};

use super::{FactsText, Page, Row, Table};

/// The totals that tell one profile from its like, with their headings. The first ranks them.
pub(super) fn columns(recording: &Recording, usual_first: Metric) -> Vec<(Metric, &'static str)> {
    let all: &[_] = match recording.facts.kind {
        Kind::Alloc | Kind::Live => &[
            (Metric::Allocations, "allocations"),
            (Metric::Bytes, "bytes"),
            (Metric::PeakBytes, "peak"),
            (Metric::LiveBytes, "alive"),
        ],
        _ => &[(Metric::Nanoseconds, "time"), (Metric::Samples, "samples")],
    };
    let mut columns = all.to_vec();
    // A level is not divided by iterations, so it would mislead beside the others.
    let is_per_iteration = recording.facts.iterations.is_some();
    columns.retain(|&(it, _)| {
        recording.facts.kind.records(it) && !(is_per_iteration && it.is_level())
    });
    let first = recording.presentation.metric.unwrap_or(usual_first);
    if recording.presentation.metric.is_some() && columns.iter().all(|it| it.0 != first) {
        columns.push((first, first.name()));
    }
    columns.sort_by_key(|&(metric, _)| metric != first);
    columns
}

/// Writes the table, if the recording has several processes.
pub(super) fn write(page: &mut Page, recording: &Recording) {
    let mut sums = BTreeMap::<_, Values>::new();
    for sample in &recording.samples {
        if let Some(process) = sample.labels.get(PROCESS) {
            *sums.entry(process).or_default() += &sample.values;
        }
    }
    if sums.len() < 2 {
        return;
    }
    let facts = &recording.facts;
    let usual_first = if facts.kind == Kind::Live { Metric::PeakBytes } else { recording.metric() };
    let columns = columns(recording, usual_first);
    let numbers = |values: &Values| {
        Vec::from_iter(columns.iter().map(|&(metric, _)| facts.number(metric, values.get(metric))))
    };
    let mut processes = Vec::from_iter(sums);
    processes.sort_by_key(|(_, values)| Reverse(values.get(columns[0].0)));
    let (shown, cut) = processes.split_at(recording.presentation.rows().min(processes.len()));
    let row = |(process, values): &(&str, Values)| Row {
        lead: (*process).to_owned(),
        numbers: numbers(values),
        weight: values.get(columns[0].0),
        ..Row::default()
    };
    let mut rows = Vec::from_iter(shown.iter().map(row));
    if !cut.is_empty() {
        rows.push(Row::of_more(cut.len(), "row", numbers(&cut.iter().map(|it| &it.1).sum())));
    }
    page.blank();
    page.title(&format!("Processes in {}", facts.name));
    let columns = columns.iter().map(|&(_, heading)| heading.to_owned()).collect();
    Table { subject: PROCESS.to_owned(), columns, rows }.write(page);
}
