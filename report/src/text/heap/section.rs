//! What the views of a heap are laid out in.

use stackspy_model::SaturatingSum;

use crate::text::table::Detail;
use crate::text::{Number, Page, Row, Table};
use crate::views::types::BlockGroup;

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
pub(super) fn row_of(group: &BlockGroup) -> Row {
    let site = group.site.iter().map(|site| Detail::of_frame("    in ", site));
    let details =
        site.chain(group.caller.iter().map(|caller| Detail::of_frame("   for ", caller))).collect();
    Row { lead: group.type_name().to_owned(), details, ..Row::default() }
}

pub(super) fn remark(text: String) -> Detail {
    Detail { lead: format!("       {text}"), ..Detail::default() }
}
