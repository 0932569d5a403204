//! The `tasks` view.

use stackspy_model::{Metric, SaturatingSum, StackTraceEntry};

use super::names::lead_of;
use crate::text::growth::{CHART_WIDTH, describe_verdict};
use crate::text::section::table_of;
use crate::text::table::Detail;
use crate::text::{Number, Row, Section, chart};
use crate::views::futures::places::Places;
use crate::views::futures::tasks::{self, TaskGroup};
use crate::views::growth::FEWEST_STEPS;

fn per_second(rate: f64) -> Number {
    match rate {
        10.0.. => Number::Count(rate.round() as u64),
        0.0 => Number::Blank,
        _ => Number::Decimal(Metric::Tasks, rate),
    }
}

fn row(group: &TaskGroup, places: &Places) -> Row {
    let wrapped_at = places.entry(group.wrapped_at);
    let wrapped = |site: &StackTraceEntry| Detail::of_frame("    in ", site);
    let shows_site = group.place.is_of_runtime() || group.place.frame != group.wrapped_at;
    let mut details = Vec::from_iter(wrapped_at.iter().filter(|_| shows_site).map(wrapped));
    if let Some(verdict) = group.verdict {
        let line = chart::lines(&group.series, places.recording().steps(), CHART_WIDTH, 1).concat();
        let lead = format!("    {line:CHART_WIDTH$} {}", describe_verdict(verdict));
        details.push(Detail { lead, ..Detail::default() });
    }
    let oldest = Some(group.oldest_ns).filter(|&age| age > 0);
    Row {
        lead: lead_of(&group.place),
        frame: places.entry(group.place.frame.filter(|_| !group.place.is_of_runtime())),
        numbers: vec![
            Number::Count(group.alive),
            oldest.map_or(Number::Blank, Number::Nanoseconds),
            per_second(group.rate),
        ],
        weight: group.alive,
        details,
        above: None,
    }
}

pub(super) fn section(places: &Places, limit: usize) -> Section {
    let groups = tasks::of(places);
    let alive = groups.iter().map(|group| group.alive).saturating_sum();
    let rate: f64 = groups.iter().map(|group| group.rate).sum();
    let growth = if rate > 0.0 {
        format!(", and {} more each second", per_second(rate))
    } else if groups.is_empty() {
        String::new()
    } else if places.recording().steps().len() < FEWEST_STEPS {
        "; the time is too short to tell their growth".to_owned()
    } else if groups.iter().any(|group| group.verdict.is_some()) {
        "; too few changes to tell their growth".to_owned()
    } else {
        ", and their number does not keep growing".to_owned()
    };
    let title = format!(
        "Tasks in {}: {} alive{growth}",
        places.recording().facts.name,
        Number::Count(alive)
    );
    let columns = ["alive", "oldest", "a second"];
    let table = table_of("await", &columns, &groups, limit, |group| row(group, places));
    Section { title, table: table.without_blank_columns(), closing: Vec::new() }
}
