//! The `growth` view.

use std::cmp::Reverse;

use stackspy_model::{Metric, Recording};

use super::table::Detail;
use super::{Number, Page, Row, Table, allocations, chart};
use crate::views::context;
use crate::views::growth::{self, FEWEST_STEPS};

const CHART_WIDTH: usize = 32;

pub(super) fn write(page: &mut Page, recording: &Recording) {
    // The last step of a run ends with whatever the program frees as it exits.
    let count = recording.steps().len() - usize::from(recording.facts.range.is_none());
    let steps = &recording.steps()[..count];
    page.blank();
    if count < FEWEST_STEPS {
        return page.paragraph("The time is too short to tell what keeps growing.");
    }
    let mut grown = Vec::new();
    for site in context::sites(context::contexts(recording).0) {
        let live = site.series(recording, Metric::LiveBytes);
        let growth = growth::of(&live[..count], steps);
        if growth.gained > 0 {
            grown.push((site, growth, live));
        }
    }
    grown.sort_by_key(|(_, growth, _)| Reverse((growth.rate, growth.gained)));
    let rates: Vec<u64> = grown.iter().filter_map(|(_, growth, _)| growth.rate).collect();
    page.title(&format!(
        "Growth in {}: {} still growing, by {} a second; {} stopped",
        recording.facts.name,
        Number::counted(rates.len() as u64, "site"),
        Number::Bytes(rates.iter().copied().fold(0, u64::saturating_add)),
        Number::Count((grown.len() - rates.len()) as u64),
    ));
    let (shown, cut) = grown.split_at(recording.presentation.rows().min(grown.len()));
    let mut rows = Vec::new();
    for (site, growth, live) in shown {
        let mut row = allocations::site_row(site, Metric::LiveBytes, recording);
        let verdict = match growth.rate {
            Some(_) => "keeps growing".to_owned(),
            None => format!("grew until {}", Number::of_time(growth.until)),
        };
        let line = chart::lines(&live[..count], steps, CHART_WIDTH, 1).concat();
        let lead = format!("       {line:CHART_WIDTH$} {verdict}");
        row.details.push(Detail { lead, ..Detail::default() });
        row.numbers =
            vec![growth.rate.map_or(Number::Blank, Number::Bytes), Number::Bytes(growth.gained)];
        rows.push(Row { weight: growth.rate.unwrap_or(0), ..row });
    }
    if !cut.is_empty() {
        let gained = cut.iter().map(|(_, growth, _)| growth.gained).fold(0, u64::saturating_add);
        rows.push(Row::of_more(cut.len(), "site", vec![Number::Blank, Number::Bytes(gained)]));
    }
    if !rows.is_empty() {
        let columns = ["a second", "grew"].map(str::to_owned).to_vec();
        Table { subject: "site".to_owned(), columns, rows }.write(page);
    }
}
