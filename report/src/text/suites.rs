//! The table of a suite's tests or benchmarks, each of which has a profile of its own.

use std::cmp::Reverse;

use stackspy_model::internals::{EntryInternals, MetricInternals};
use stackspy_model::{Extent, FrameData, Metric, Origin, Recording, StackTraceEntry};

use super::table::Detail;
use super::{FactsText, Number, Page, Row, Table, owners, processes};
use crate::views::selector::Selector;
use crate::views::{context, rows};

/// What the profiles of a suite are of.
pub(crate) fn noun(recording: &Recording) -> &'static str {
    match (recording.facts.extent, recording.facts.iterations) {
        (Extent::Test, None) => "test",
        (Extent::Test, Some(_)) => "benchmark",
        _ => "profile",
    }
}

/// A total as the table shows it: per iteration, if the recording has iterations.
fn amount(recording: &Recording, metric: Metric) -> f64 {
    let divisor = recording.facts.divisor(metric).map_or(1, |count| count.get());
    recording.totals().get(metric) as f64 / divisor as f64
}

/// Ranks recordings of one kind, and returns their table with those that it shows, in its order.
pub fn render_suite<'a>(
    recordings: &[&'a Recording],
    colour: bool,
) -> (String, Vec<&'a Recording>) {
    let Some(&first) = recordings.first() else { return Default::default() };
    let usual_first =
        if first.facts.kind.is_memory() { Metric::Allocations } else { first.metric() };
    let mut columns = processes::columns(first, usual_first);
    columns.retain(|&(metric, _)| metric != Metric::Samples || first.facts.iterations.is_none());
    let (ranking, heading) = columns[0];
    let mut ranked = Vec::from_iter(recordings.iter().map(|&it| (it, amount(it, ranking))));
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1).then_with(|| a.0.facts.name.cmp(&b.0.facts.name)));
    let (shown, cut) = ranked.split_at(first.presentation.rows().min(ranked.len()));

    let mut page = Page::new(&first.presentation, colour);
    let count = Number::counted(ranked.len() as u64, noun(first));
    let each = if first.facts.iterations.is_some() { " per iteration" } else { "" };
    let clock = if first.facts.kind.is_sampled() {
        format!("{} ", first.facts.kind.name())
    } else {
        String::new()
    };
    page.title(&format!("stackspy: {count} by {clock}{heading}{each}"));
    let row = |&(recording, amount): &(&Recording, f64)| {
        let (facts, totals) = (&recording.facts, recording.totals());
        // As a frame's name, a long one loses its start and not its end.
        let name =
            FrameData { name: facts.name.clone(), origin: Origin::Marker, ..FrameData::default() };
        Row {
            frame: Some(StackTraceEntry::from_data(name)),
            numbers: columns
                .iter()
                .map(|&(metric, _)| facts.number(metric, totals.get(metric)))
                .collect(),
            weight: (amount / ranked[0].1 * 1e9) as u64,
            details: heaviest_place(recording, ranking),
            ..Row::default()
        }
    };
    let mut rows = Vec::from_iter(shown.iter().map(row));
    let frames =
        rows.iter().flat_map(|row| &row.details).filter_map(|detail| detail.frame.as_ref());
    owners::mark_users_code(&mut page, frames);
    if !cut.is_empty() {
        let more = Number::counted(cut.len() as u64, &format!("more {}", noun(first)));
        let sum = |&(metric, _): &(Metric, _)| match metric.is_level() {
            true => Number::Blank,
            false => Number::Decimal(metric, cut.iter().map(|(it, _)| amount(it, metric)).sum()),
        };
        let numbers = columns.iter().map(sum).collect();
        rows.push(Row { lead: format!("{more} (--limit all)"), numbers, ..Row::default() });
    }
    let columns = columns.iter().map(|&(_, heading)| heading.to_owned()).collect();
    Table { subject: noun(first).to_owned(), columns, rows }.write(&mut page);
    (page.finish(), shown.iter().map(|&(recording, _)| recording).collect())
}

/// The lines that name the heaviest site or function of a recording.
fn heaviest_place(recording: &Recording, metric: Metric) -> Vec<Detail> {
    let total = recording.totals().get(metric);
    let share = |part| Number::Share(part, total).within(4);
    if total == 0 {
        return Vec::new();
    }
    if !recording.facts.kind.is_memory() {
        let functions = rows::histogram(&Selector::for_text(recording), metric);
        let Some(row) = functions.iter().max_by_key(|row| row.self_weight()) else {
            return Vec::new();
        };
        let place =
            Detail::of_frame(&format!("  {:>4} in ", share(row.self_weight())), row.entry());
        return [place].into_iter().chain(owners::users_caller(row)).collect();
    }
    let sites = context::sites(context::contexts(recording).0);
    let Some(site) = sites.iter().min_by_key(|site| Reverse(site.value(metric))) else {
        return Vec::new();
    };
    // A long type would leave no room for the function.
    let heading = Some(context::heading_of(site.contexts(), metric)).filter(|it| it.len() <= 32);
    let lead = format!(
        "  {:>4} {} in ",
        share(site.value(metric)),
        heading.as_deref().unwrap_or(site.call())
    );
    let caller = owners::users_caller_of("       for ", site.contexts(), metric);
    [Detail::of_frame(&lead, site.frame())].into_iter().chain(caller).collect()
}
