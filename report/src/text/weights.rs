//! The `histogram` and `calltree` views, with or without tiers.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Number, Page, Row, Table};
use crate::internals::MetricInternals;
use crate::model::{Kind, Recording};
use crate::views::rows;
use crate::{Metric, ProfileRow, View};

pub(super) fn write(page: &mut Page, recording: &Recording) {
    let settings = &recording.presentation;
    let is_tree = settings.chosen(&[View::Histogram, View::CallTree]) == Some(View::CallTree);
    let rows = if is_tree { rows::call_tree(recording) } else { rows::histogram(recording) };
    let mut threads: Vec<&[ProfileRow]> = rows.chunk_by(|a, b| a.thread() == b.thread()).collect();
    threads.sort_by_key(|rows| Reverse(self_weight(rows.iter())));
    let is_trace = recording.facts.kind == Kind::Trace;
    for rows in threads {
        let tiers = rows.iter().flat_map(|row| row.tiers.keys().copied());
        let columns = Columns {
            metric: recording.metric(),
            whole: self_weight(rows.iter()),
            has_callers: !is_trace,
            tiers: tiers.filter(|_| is_trace || settings.views.contains(&View::Tiers)).collect(),
        };
        let noun = if is_tree {
            "call"
        } else if is_trace {
            "place"
        } else {
            "function"
        };
        page.blank();
        page.title(&format!(
            "{} in {}: {}, {} in all",
            columns.metric.title(),
            rows[0].thread().unwrap_or(&recording.facts.name),
            Number::counted(rows.len() as u64, noun),
            Number::of(columns.metric, columns.whole)
        ));
        let is_shown = if is_tree {
            hottest_paths(rows, settings.rows())
        } else {
            first(rows, settings.rows())
        };
        let picked = |wanted| {
            rows.iter()
                .zip(&is_shown)
                .filter(move |(_, shown)| **shown == wanted)
                .map(|(row, _)| row)
        };
        let mut table =
            Table { subject: noun.to_owned(), columns: columns.headings(), rows: Vec::new() };
        table.rows.extend(picked(true).map(|row| columns.row(row, is_tree, page.width / 4)));
        if let cut @ 1.. = picked(false).count() as u64 {
            let lead =
                format!("{} (STACKSPY_LIMIT=all)", Number::counted(cut, &format!("more {noun}")));
            let mut numbers = columns.own(self_weight(picked(false))).to_vec();
            numbers.resize(table.columns.len(), Number::Blank);
            table.rows.push(Row { lead, numbers, ..Row::default() });
        }
        table.write(page);
    }
}

fn self_weight<'a>(rows: impl Iterator<Item = &'a ProfileRow>) -> u64 {
    rows.map(ProfileRow::self_weight).fold(0, u64::saturating_add)
}

fn first(rows: &[ProfileRow], limit: usize) -> Vec<bool> {
    (0..rows.len()).map(|at| at < limit).collect()
}

/// The `limit` calls with the most self weight, and their callers.
fn hottest_paths(rows: &[ProfileRow], limit: usize) -> Vec<bool> {
    let mut by_weight: Vec<usize> =
        (0..rows.len()).filter(|&at| rows[at].self_weight() > 0).collect();
    by_weight.sort_by_key(|&at| Reverse(rows[at].self_weight()));
    let mut is_shown = vec![false; rows.len()];
    by_weight.iter().take(limit).for_each(|&at| is_shown[at] = true);
    // Backwards, the next shallower row after a shown one is its caller.
    let mut shown_depth = 0;
    for (row, is_shown) in rows.iter().zip(&mut is_shown).rev() {
        if *is_shown || row.depth() < shown_depth {
            (*is_shown, shown_depth) = (true, row.depth());
        }
    }
    is_shown
}

struct Columns {
    metric: Metric,
    whole: u64,
    has_callers: bool,
    tiers: BTreeSet<u8>,
}

impl Columns {
    fn headings(&self) -> Vec<String> {
        let weights: &[&str] = if self.has_callers {
            &["self", "share", "total", "share"]
        } else {
            &["count", "share"]
        };
        let tiers = self.tiers.iter().map(|tier| format!("tier {tier}"));
        weights.iter().map(|&heading| heading.to_owned()).chain(tiers).collect()
    }

    fn own(&self, weight: u64) -> [Number; 2] {
        match weight {
            0 => [Number::Blank; 2],
            _ => [Number::of(self.metric, weight), Number::Share(weight, self.whole)],
        }
    }

    fn row(&self, row: &ProfileRow, is_tree: bool, deepest_indent: usize) -> Row {
        let mut numbers = self.own(row.self_weight()).to_vec();
        if self.has_callers {
            numbers.extend(self.own(row.total_weight()));
        }
        numbers.extend(self.tiers.iter().map(|&tier| match row.tiers.is_empty() {
            true => Number::Blank,
            false => Number::Share(row.tier_weight(tier), row.total_weight()),
        }));
        let lead = match row.depth() {
            depth if depth <= deepest_indent => " ".repeat(depth),
            depth => format!("{depth:>deepest_indent$} "),
        };
        let weight = if is_tree { row.total_weight() } else { row.self_weight() };
        Row { lead, frame: Some(row.entry().clone()), numbers, weight, details: Vec::new() }
    }
}
