//! What a view is laid out in, if both the text and the page show it as it is.

use stackspy_model::SaturatingSum;

use super::{Number, Page, Row, Table};

/// An answer, and the table that bears it out.
#[derive(Default)]
pub(crate) struct Section {
    pub(crate) title: String,
    pub(crate) table: Table,
    /// The paragraphs beneath the table.
    pub(crate) closing: Vec<String>,
}

impl Section {
    pub(super) fn write(&self, page: &mut Page) {
        page.blank();
        page.title(&self.title);
        if !self.table.rows.is_empty() {
            self.table.write(page);
        }
        self.closing.iter().for_each(|paragraph| page.paragraph(paragraph));
    }
}

/// A table of the first `limit` items. The others share a row, which has the sum of the first column.
pub(super) fn table_of<T>(
    subject: &str,
    columns: &[&str],
    items: &[T],
    limit: usize,
    row: impl Fn(&T) -> Row,
) -> Table {
    let (shown, cut) = items.split_at(limit.min(items.len()));
    let mut rows = Vec::from_iter(shown.iter().map(&row));
    if let Some(first) = rows.first().filter(|_| !cut.is_empty()) {
        let sum = cut.iter().map(|item| row(item).weight).saturating_sum();
        let mut numbers = vec![Number::Blank; columns.len()];
        numbers[0] = match first.numbers[0] {
            Number::Bytes(_) => Number::Bytes(sum),
            Number::Nanoseconds(_) => Number::Nanoseconds(sum),
            _ => Number::Count(sum),
        };
        rows.push(Row::of_more(cut.len(), subject, numbers));
    }
    Table {
        subject: subject.to_owned(),
        columns: columns.iter().map(|&column| column.to_owned()).collect(),
        rows,
    }
}
