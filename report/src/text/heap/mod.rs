//! The views that say why a live heap's memory is there. Each gives sections, which both the text and
//! the page show.

mod capacity;
mod holders;
mod lifetimes;
mod resident;
mod types;

use stackspy_model::{Recording, View};

pub(crate) use self::holders::write_changes;
pub(crate) use self::resident::hint;
use super::table::Detail;
use super::{Number, Page, Row, Table};
use crate::views::types::BlockGroup;

/// The views of this module.
pub(crate) const VIEWS: [View; 6] =
    [View::Holders, View::Lost, View::Capacity, View::Types, View::Lifetimes, View::Resident];

/// An answer, and the table that bears it out.
#[derive(Default)]
pub(crate) struct Section {
    pub(crate) title: String,
    pub(crate) table: Table,
    /// The paragraphs beneath the table.
    pub(crate) closing: Vec<String>,
}

impl Section {
    fn write(&self, page: &mut Page) {
        page.blank();
        page.title(&self.title);
        if !self.table.rows.is_empty() {
            self.table.write(page);
        }
        self.closing.iter().for_each(|paragraph| page.paragraph(paragraph));
    }
}

/// The sections of one of the [`VIEWS`], whose tables have about `limit` rows.
pub(crate) fn sections(recording: &Recording, view: View, limit: usize) -> Vec<Section> {
    match view {
        View::Holders => holders::sections(recording, limit),
        View::Lost => Vec::from_iter(holders::lost(recording, limit)),
        View::Capacity => capacity::sections(recording, limit),
        View::Types => types::sections(recording, limit),
        View::Lifetimes => vec![lifetimes::section(recording, limit)],
        _ => resident::sections(recording, limit),
    }
}

pub(super) fn write(page: &mut Page, recording: &Recording, view: View) {
    sections(recording, view, recording.presentation.rows())
        .iter()
        .for_each(|section| section.write(page));
}

/// Writes the `lost` view, for a budget's failure.
pub fn write_lost(page: &mut Page, recording: &Recording) {
    holders::lost(recording, usize::MAX).iter().for_each(|section| section.table.write(page));
}

/// A table of the first `limit` items. The others share a row, which has the sum of the first column.
fn table_of<T>(
    subject: &str,
    columns: &[&str],
    items: &[T],
    limit: usize,
    row: impl Fn(&T) -> Row,
) -> Table {
    let (shown, cut) = items.split_at(limit.min(items.len()));
    let mut rows = Vec::from_iter(shown.iter().map(&row));
    if let Some(first) = rows.first().filter(|_| !cut.is_empty()) {
        let sum = cut.iter().map(|item| row(item).weight).fold(0, u64::saturating_add);
        let mut numbers = vec![Number::Blank; columns.len()];
        numbers[0] = if matches!(first.numbers[0], Number::Bytes(_)) {
            Number::Bytes(sum)
        } else {
            Number::Count(sum)
        };
        rows.push(Row::of_more(cut.len(), subject, numbers));
    }
    Table {
        subject: subject.to_owned(),
        columns: columns.iter().map(|&column| column.to_owned()).collect(),
        rows,
    }
}

/// A row with a type, and beneath it where its blocks were made.
fn row_of(group: &BlockGroup) -> Row {
    let site = group.site.iter().map(|site| Detail::of_frame("    in ", site));
    let details =
        site.chain(group.caller.iter().map(|caller| Detail::of_frame("   for ", caller))).collect();
    Row { lead: group.type_name().to_owned(), details, ..Row::default() }
}

fn remark(text: String) -> Detail {
    Detail { lead: format!("       {text}"), ..Detail::default() }
}
