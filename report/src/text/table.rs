//! Lays out rows of name, numbers and bar within the page's width.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::StackTraceEntry;
use stackspy_model::internals::EntryInternals;
use unicode_width::UnicodeWidthStr;

use super::page::{BAR, FAINT, PLAIN, Span};
use super::{Number, Page, fit};
use crate::views::selector::Certainty;

const CALLEES_SHOWN: usize = 3;

/// A line beneath a row, which may use the whole width.
#[derive(Debug, Default)]
pub struct Detail {
    pub(crate) lead: String,
    pub(crate) frame: Option<StackTraceEntry>,
    pub(crate) tail: String,
}

impl Detail {
    pub(super) fn of_frame(lead: &str, frame: &StackTraceEntry) -> Self {
        Self { lead: lead.to_owned(), frame: Some(frame.clone()), tail: String::new() }
    }

    /// The heaviest of some callees, each with its share of `whole`.
    pub(super) fn of_callees(
        indent: &str,
        callees: &BTreeMap<String, u64>,
        whole: u64,
    ) -> Option<Self> {
        let mut callees: Vec<_> = callees.iter().collect();
        callees.sort_by_key(|&(_, weight)| Reverse(weight));
        let share = |weight: u64| Number::Share(weight, whole).within(4);
        let shown = callees.iter().take(CALLEES_SHOWN);
        let mut parts: Vec<_> =
            shown.map(|&(name, &weight)| format!("{name} {}", share(weight))).collect();
        if let Some(more @ 1..) = callees.len().checked_sub(CALLEES_SHOWN) {
            parts.push(format!("+{more} more"));
        }
        let lead = format!("{indent}  calls {}", parts.join(", "));
        (!parts.is_empty()).then(|| Self { lead, ..Self::default() })
    }

    /// The heaviest of some callers, with its share of `whole` unless it is the only one.
    pub(super) fn of_callers<'a>(
        lead: &str,
        callers: impl IntoIterator<Item = (&'a StackTraceEntry, u64)>,
        whole: u64,
        certainty: Certainty,
    ) -> Option<Self> {
        let mut sums: BTreeMap<_, (u64, &StackTraceEntry)> = BTreeMap::new();
        for (caller, weight) in callers.into_iter().filter(|&(_, weight)| weight > 0) {
            let (sum, _) = sums.entry(caller.sort_key()).or_insert((0, caller));
            *sum = sum.saturating_add(weight);
        }
        let &(weight, caller) = sums.values().rev().max_by_key(|(weight, _)| *weight)?;
        let tail = Self::tail_of_share(weight, whole, sums.len() - 1, certainty);
        Some(Self { tail, ..Self::of_frame(lead, caller) })
    }

    /// What follows a frame that has a part of `whole`, beside some others.
    pub(super) fn tail_of_share(
        part: u64,
        whole: u64,
        others: usize,
        certainty: Certainty,
    ) -> String {
        let mark = match certainty {
            Certainty::Estimated => "about ",
            _ if others == 0 && part == whole => return String::new(),
            Certainty::AtLeast => "at least ",
            Certainty::Exact => "",
        };
        let share = Number::Share(part, whole).within(4);
        match others {
            0 => format!("  ({mark}{share})"),
            more => format!("  ({mark}{share}, +{more} more)"),
        }
    }
}

/// One row of a [`Table`].
#[derive(Debug, Default)]
pub struct Row {
    /// The text before the frame, or the whole name.
    pub lead: String,
    /// A frame, which is shortened to fit.
    pub frame: Option<StackTraceEntry>,
    /// A number for each column.
    pub numbers: Vec<Number>,
    /// What the bar shows, relative to the largest row.
    pub weight: u64,
    /// A line above, which may use the whole width.
    pub above: Option<String>,
    /// The lines beneath.
    pub details: Vec<Detail>,
}

impl Row {
    /// The row that sums all rows beyond the limit.
    pub(super) fn of_more(count: usize, noun: &str, numbers: Vec<Number>) -> Self {
        let more = Number::counted(count as u64, &format!("more {noun}"));
        Self { lead: format!("{more} (STACKSPY_LIMIT=all)"), numbers, ..Self::default() }
    }
}

/// A histogram.
#[derive(Debug, Default)]
pub struct Table {
    /// The heading of the name column.
    pub subject: String,
    /// The headings of the number columns, most important first.
    pub columns: Vec<String>,
    /// The rows, in the order in which to print them.
    pub rows: Vec<Row>,
}

const GAP: usize = 2;
/// Less important columns are dropped to keep the names at least this wide.
const NARROWEST_NAME: usize = 24;

struct Layout {
    name: usize,
    numbers: Vec<usize>,
    bar: usize,
}

impl Table {
    pub(super) fn without_blank_columns(mut self) -> Self {
        for column in (0..self.columns.len()).rev() {
            if self.rows.iter().all(|row| row.numbers[column] == Number::Blank) {
                self.columns.remove(column);
                for row in &mut self.rows {
                    row.numbers.remove(column);
                }
            }
        }
        self
    }

    fn layout(&self, page: &Page) -> Layout {
        let settings = page.presentation;
        let natural = |column: usize| {
            let cells = self.rows.iter().map(|row| row.numbers[column].to_string().width());
            cells.chain([self.columns[column].width()]).max().unwrap_or(0)
        };
        let size = |column| settings.number_size.unwrap_or_else(|| natural(column));
        let mut numbers: Vec<usize> =
            (0..self.columns.len()).map(|column| size(column).min(page.width / 2)).collect();
        let taken = |numbers: &[usize]| numbers.iter().map(|size| size + GAP).sum::<usize>();
        let whole = |row: &Row| row.frame.as_ref().map_or(row.lead.width(), |_| usize::MAX);
        let longest = self.rows.iter().map(whole).chain([self.subject.width()]).max();
        let narrowest = settings.name_size.or(longest).unwrap_or(0).min(NARROWEST_NAME);
        while numbers.len() > 1 && taken(&numbers) + narrowest > page.width {
            numbers.pop();
        }
        let room = page.width.saturating_sub(taken(&numbers));
        let has_bars = self.rows.iter().any(|row| row.weight > 0);
        let least_bar = settings.bar_size.unwrap_or(if has_bars { page.width / 12 } else { 0 });
        let least_bar = least_bar.min(room.saturating_sub(narrowest + 1));
        let for_name = room - if least_bar > 0 { least_bar + 1 } else { 0 };
        let needed =
            |row: &Row| width_of(&page.describe(&row.lead, row.frame.as_ref(), "", for_name));
        let widest = || self.rows.iter().map(needed).chain([self.subject.width()]).max();
        let name = settings.name_size.or_else(widest).unwrap_or(0).min(for_name);
        let spare = (room - name).saturating_sub(1);
        let bar = settings.bar_size.unwrap_or(if has_bars { 30 } else { 0 }).min(spare);
        Layout { name, numbers, bar }
    }

    /// Prints the table.
    pub fn write(&self, page: &mut Page) {
        let layout = self.layout(page);
        let mut heading = vec![(FAINT, fit::keep_start(&self.subject, layout.name))];
        let headings = self.columns.iter().zip(&layout.numbers);
        append_cells(&mut heading, &layout, headings.map(|(text, &n)| fit::keep_start(text, n)));
        let rule = width_of(&heading) + if layout.bar > 0 { layout.bar + 1 } else { 0 };
        heading.iter_mut().for_each(|span| span.0 = FAINT);
        page.line(heading);
        page.line(vec![(FAINT, "─".repeat(rule.min(page.width)))]);

        let largest = self.rows.iter().map(|row| row.weight).max().unwrap_or(0);
        for row in &self.rows {
            if let Some(above) = &row.above {
                page.line(vec![(FAINT, fit::escape(above))]);
            }
            let mut line = page.describe(&row.lead, row.frame.as_ref(), "", layout.name);
            let cells = row.numbers.iter().zip(&layout.numbers);
            append_cells(&mut line, &layout, cells.map(|(number, &size)| number.within(size)));
            line.push((BAR, format!(" {}", bar(row.weight, largest, layout.bar))));
            page.line(line);
            for Detail { lead, frame, tail } in &row.details {
                page.line(page.describe(lead, frame.as_ref(), tail, page.width));
            }
        }
    }
}

fn width_of(spans: &[Span]) -> usize {
    spans.iter().map(|(_, text)| text.width()).sum()
}

fn append_cells(line: &mut Vec<Span>, layout: &Layout, cells: impl Iterator<Item = String>) {
    let mut text = " ".repeat(layout.name.saturating_sub(width_of(line)));
    for (cell, size) in cells.zip(&layout.numbers) {
        text += &" ".repeat(GAP + size - cell.width());
        text += &cell;
    }
    line.push((PLAIN, text));
}

fn bar(weight: u64, largest: u64, width: usize) -> String {
    const PARTIAL: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (u128::from(weight) * width as u128 * 8).div_ceil(u128::from(largest.max(1)));
    "█".repeat(eighths as usize / 8) + PARTIAL[eighths as usize % 8]
}
