//! The `awaits` view.

use stackspy_model::{Metric, SaturatingSum, Values, WaitKind};

use super::names::{heaviest_caller, lead_of, name_of_runtime_wait};
use crate::text::section::table_of;
use crate::text::{Number, Row, Section};
use crate::views::futures::awaits::{self, Awaits, Waits};
use crate::views::futures::latencies::{self, Latencies, MeanEntry};
use crate::views::futures::places::{Place, Places};

pub(super) fn sections(places: &Places, limit: usize) -> Vec<Section> {
    let slowest = latencies::of(places).map(|found| slowest(&found, places, limit));
    [by_place(places, limit)].into_iter().chain(slowest).collect()
}

fn by_place(places: &Places, limit: usize) -> Section {
    let recording = places.recording();
    let Awaits { places: found, for_worker, for_first_poll } = awaits::of(places);
    let time_of = |values: &Values| values.get(Metric::Nanoseconds);
    let awaited = found.iter().map(|(_, waits)| time_of(&waits.values)).saturating_sum();
    let whole =
        [awaited, time_of(&for_worker), time_of(&for_first_poll)].into_iter().saturating_sum();
    let row_of = |values: &Values| {
        let (time, waits) = (time_of(values), values.get(Metric::Waits));
        let mean = time.checked_div(waits).map_or(Number::Blank, Number::Nanoseconds);
        let share = Number::Share(time, whole);
        let numbers = vec![Number::Nanoseconds(time), share, Number::Count(waits), mean];
        Row { numbers, weight: time, ..Row::default() }
    };
    let row = |(place, Waits { values, callers }): &(Place, Waits)| {
        let caller = heaviest_caller(callers, values.get(recording.metric()), places);
        let (lead, frame) = (lead_of(place), places.entry(place.frame));
        Row { lead, frame, details: Vec::from_iter(caller), ..row_of(values) }
    };
    let mut table = table_of("await", &["time", "share", "waits", "mean"], &found, limit, row);
    for (kind, values) in [(WaitKind::Worker, &for_worker), (WaitKind::FirstPoll, &for_first_poll)]
    {
        if time_of(values) > 0 {
            table.rows.push(Row { lead: name_of_runtime_wait(kind).to_owned(), ..row_of(values) });
        }
    }
    let title = match (&recording.facts.name, Number::Nanoseconds(time_of(&for_worker))) {
        (name, _) if found.is_empty() => format!("Awaits in {name}: no wait at an await has ended"),
        (name, for_worker) => format!(
            "Awaits in {name}: {} at {}, and {for_worker} waiting for a worker",
            Number::Nanoseconds(awaited),
            Number::counted(found.len() as u64, "place"),
        ),
    };
    let mut closing = Vec::new();
    if let alive @ 1.. = recording.totals().get(Metric::Tasks) {
        let futures = Number::counted(alive, "future");
        closing
            .push(format!("A wait counts once it has ended. The tasks view has {futures} alive."));
    }
    if recording.facts.range.is_some() {
        closing.push("What the slowest 1% waited for is known only for the whole run.".to_owned());
    }
    Section { title, table, closing }
}

fn slowest(found: &Latencies, places: &Places, limit: usize) -> Section {
    let Latencies { count, slow_count, slow, usual } = found;
    let time = |nanoseconds: f64| Number::Nanoseconds(nanoseconds as u64);
    let row_of = |slow_time: f64, usual_time: f64| Row {
        numbers: vec![
            time(slow_time),
            Number::Share(slow_time as u64, slow.elapsed as u64),
            if usual_time >= 1.0 { time(usual_time) } else { Number::Blank },
        ],
        weight: slow_time as u64,
        ..Row::default()
    };
    let time_at = |entry: &MeanEntry, place: &Place| entry.waits.get(place).copied().unwrap_or(0.0);
    let only_usual = usual.waits.keys().filter(|place| !slow.waits.contains_key(place));
    let mut all = Vec::from_iter(slow.waits.keys().chain(only_usual));
    all.sort_by(|a, b| time_at(slow, b).total_cmp(&time_at(slow, a)));
    let row = |place: &&Place| Row {
        lead: lead_of(place),
        frame: places.entry(place.frame),
        ..row_of(time_at(slow, place), time_at(usual, place))
    };
    let mut table = table_of("await", &["slowest", "share", "median"], &all, limit, row);
    let in_polls = |it: &MeanEntry| (it.elapsed - it.waits.values().sum::<f64>()).max(0.0);
    let lead = "running, in its polls".to_owned();
    table.rows.push(Row { lead, ..row_of(in_polls(slow), in_polls(usual)) });
    let title = format!(
        "The slowest 1% in {}: {} of {} took {}{}, and the median one {}",
        places.recording().facts.name,
        Number::Count(*slow_count),
        Number::counted(*count, "future"),
        time(slow.elapsed),
        if *slow_count > 1 { " each" } else { "" },
        time(usual.elapsed),
    );
    Section { title, table, closing: Vec::new() }
}
