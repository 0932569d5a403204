//! The `histogram` and `calltree` views, with or without tiers.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use stackspy_model::{Facts, Kind, Metric, SaturatingSum, View};

use super::chains::{self, Folded};
use super::heading::FactsText;
use super::table::Detail;
use super::{Number, Page, Row, Table, owners};
use crate::ProfileRow;
use crate::views::rows::{self, Roots};
use crate::views::selector::Selector;

/// A row tells of its time in the kernel if that is more than one part in this many.
const LEAST_PART_IN_KERNEL: u64 = 10;
/// That also takes this many samples there. A tick can meet any function in an interrupt, and may then stand
/// for several ticks' time.
const LEAST_SAMPLES_IN_KERNEL: u64 = 5;

pub(super) fn write(page: &mut Page, selector: &Selector) {
    let recording = selector.recording;
    let (settings, metric) = (&recording.presentation, recording.metric());
    let is_tree = settings.chosen(&[View::Histogram, View::CallTree]) == Some(View::CallTree);
    let folds = is_tree && recording.facts.kind.is_time() && selector.excludes_library;
    let rows = match (is_tree, folds) {
        (false, _) => rows::histogram(selector, metric),
        (true, false) => rows::call_tree(selector, Roots::OutermostFrames),
        (true, true) => rows::call_tree(selector, Roots::UsersFrames),
    };
    if let hidden @ 1.. = recording.totals().get(metric).saturating_sub(self_weight(rows.iter())) {
        page.paragraph(&format!("The filter hides {}.", recording.facts.total(metric, hidden)));
    }
    let mut threads: Vec<&[ProfileRow]> = rows.chunk_by(|a, b| a.thread() == b.thread()).collect();
    threads.sort_by_key(|rows| Reverse(self_weight(rows.iter())));
    let is_trace = recording.facts.kind == Kind::Trace;
    for rows in threads {
        let tiers = rows.iter().flat_map(|row| row.tiers.keys().copied());
        let columns = WeightColumns {
            facts: &recording.facts,
            metric,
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
            "{} in {}: {}, {}",
            recording.facts.title_of(metric),
            rows[0].thread().unwrap_or(&recording.facts.name),
            Number::counted(rows.len() as u64, noun),
            recording.facts.total(metric, columns.whole)
        ));
        let is_hot = hottest(rows, settings.rows(), is_tree);
        let is_shown = with_callers(rows, is_hot.clone());
        let shown = (0..rows.len()).filter(|&at| is_shown[at]);
        let shown: Vec<_> = shown.map(|at| (&rows[at], is_hot[at] || !folds)).collect();
        let hidden =
            || rows.iter().zip(&is_shown).filter(|(_, shown)| !**shown).map(|(row, _)| row);
        let mut table =
            Table { subject: noun.to_owned(), columns: columns.headings(), rows: Vec::new() };
        table
            .rows
            .extend(chains::fold(&shown).iter().map(|row| columns.row(row, is_tree, page.width)));
        if let cut @ 1.. = hidden().count() {
            let mut numbers = columns.own(self_weight(hidden())).to_vec();
            numbers.resize(table.columns.len(), Number::Blank);
            table.rows.push(Row::of_more(cut, noun, numbers));
        }
        table.write(page);
    }
}

fn self_weight<'a>(rows: impl Iterator<Item = &'a ProfileRow>) -> u64 {
    rows.map(ProfileRow::self_weight).saturating_sum()
}

/// Which rows are the `limit` with the most self weight. In a tree, they must have some.
fn hottest(rows: &[ProfileRow], limit: usize, is_tree: bool) -> Vec<bool> {
    let mut by_weight: Vec<usize> =
        (0..rows.len()).filter(|&at| rows[at].self_weight() > 0 || !is_tree).collect();
    by_weight.sort_by_key(|&at| Reverse(rows[at].self_weight()));
    let mut is_hot = vec![false; rows.len()];
    by_weight.iter().take(limit).for_each(|&at| is_hot[at] = true);
    is_hot
}

fn with_callers(rows: &[ProfileRow], mut is_shown: Vec<bool>) -> Vec<bool> {
    // Backwards, the next shallower row after a shown one is its caller.
    let mut shown_depth = 0;
    for (row, is_shown) in rows.iter().zip(&mut is_shown).rev() {
        if *is_shown || row.depth() < shown_depth {
            (*is_shown, shown_depth) = (true, row.depth());
        }
    }
    is_shown
}

struct WeightColumns<'a> {
    facts: &'a Facts,
    metric: Metric,
    whole: u64,
    has_callers: bool,
    tiers: BTreeSet<u8>,
}

impl WeightColumns<'_> {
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
            _ => [self.facts.number(self.metric, weight), Number::Share(weight, self.whole)],
        }
    }

    fn row(&self, Folded { row, depth, chain }: &Folded, is_tree: bool, width: usize) -> Row {
        let mut numbers = self.own(row.self_weight()).to_vec();
        if self.has_callers {
            numbers.extend(self.own(row.total_weight()));
        }
        numbers.extend(self.tiers.iter().map(|&tier| match row.tiers.is_empty() {
            true => Number::Blank,
            false => Number::Share(row.tier_weight(tier), row.total_weight()),
        }));
        let deepest_indent = width / 4;
        let lead = match *depth {
            depth if depth <= deepest_indent => " ".repeat(depth),
            depth => format!("{depth:>deepest_indent$} "),
        };
        let indent = " ".repeat(lead.len());
        let above = (!chain.is_empty())
            .then(|| indent.clone() + &chains::describe(chain, width.saturating_sub(lead.len())));
        let mut details =
            Vec::from_iter(Detail::of_callees(&indent, &row.callees, row.self_weight()));
        if row.in_kernel > row.self_weight() / LEAST_PART_IN_KERNEL
            && row.samples_in_kernel >= LEAST_SAMPLES_IN_KERNEL
        {
            let share = Number::Share(row.in_kernel, row.self_weight()).within(4);
            let lead = format!(
                "{indent}  spends {share} in the kernel, as in system calls and page faults"
            );
            details.push(Detail { lead, ..Detail::default() });
        }
        details.extend(owners::users_caller(row).filter(|_| !is_tree));
        let weight = if is_tree { row.total_weight() } else { row.self_weight() };
        Row { lead, frame: Some(row.entry().clone()), numbers, weight, above, details }
    }
}
