//! The views of a live heap or of futures that a page shows as the text does, for the whole run.

use serde::Serialize;
use stackspy_model::internals::ViewInternals;
use stackspy_model::{Recording, StackTraceEntry, View};

use crate::text::{self, Row, Section, escape};

const MOST_ROWS: usize = 200;

#[derive(Serialize)]
pub(super) struct Answer {
    /// The name of the view.
    key: &'static str,
    sections: Vec<PageSection>,
}

#[derive(Serialize)]
struct PageSection {
    title: String,
    /// The headings of the name and of each number.
    columns: Vec<String>,
    rows: Vec<PageRow>,
    closing: Vec<String>,
}

#[derive(Serialize)]
struct PageRow {
    /// The row's name and the lines beneath it, each with its place in the source.
    lines: Vec<[String; 2]>,
    numbers: Vec<String>,
}

fn line(lead: &str, frame: Option<&StackTraceEntry>, tail: &str) -> [String; 2] {
    let name = frame.and_then(|frame| text::name_forms(frame).pop()).unwrap_or_default();
    [format!("{}{name}{tail}", escape(lead)), frame.map(text::whole_place).unwrap_or_default()]
}

fn row(row: &Row) -> PageRow {
    let details =
        row.details.iter().map(|detail| line(&detail.lead, detail.frame.as_ref(), &detail.tail));
    // The page has no variable to raise the limit by.
    let first = line(row.lead.trim_end_matches(" (STACKSPY_LIMIT=all)"), row.frame.as_ref(), "");
    PageRow {
        lines: [first].into_iter().chain(details).collect(),
        numbers: row.numbers.iter().map(ToString::to_string).collect(),
    }
}

/// Each view that the recording can show.
pub(super) fn of(recording: &Recording) -> Vec<Answer> {
    let section = |Section { title, table, closing }| PageSection {
        title: escape(&title),
        rows: table.rows.iter().map(row).collect(),
        columns: [table.subject].into_iter().chain(table.columns).collect(),
        closing: closing.iter().map(|paragraph| escape(paragraph)).collect(),
    };
    let views =
        View::NAMES.into_iter().filter(|&(_, view)| text::unmet_need(view, recording).is_none());
    let answers = views.map(|(key, view)| Answer {
        key,
        sections: text::sections(recording, view, MOST_ROWS).into_iter().map(section).collect(),
    });
    answers.filter(|answer| !answer.sections.is_empty()).collect()
}
