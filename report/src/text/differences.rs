//! The tables of a comparison. Their rows read as those of a report do.

use stackspy_model::{Metric, Recording, View};

use super::table::Detail;
use super::{FactsText, Number, Page, Row, Table, owners};
use crate::views::changes::{ChangeRow, Divisors, Frames, MostChanged, Weights};
use crate::views::context;
use crate::views::parts::Split;
use crate::views::selector::Certainty;

/// A change in percent, with decimals enough to show that there is one.
pub(crate) fn percent([old, new]: [f64; 2]) -> String {
    match (old, new) {
        _ if old == new => "+0.0%".to_owned(),
        (0.0, _) => "from nothing".to_owned(),
        _ => {
            let percent = (new - old) * 100.0 / old;
            let decimals = (-(percent.abs() * 1.05).log10().floor()).clamp(1.0, 15.0) as usize;
            format!("{percent:+.decimals$}%")
        }
    }
}

pub(crate) fn write_heading(page: &mut Page, [old, new]: &[Recording; 2], is_net_change: bool) {
    match is_net_change {
        true => page.title(&format!("stackspy: the changes in {}", new.facts.name)),
        false => {
            page.title(&format!("stackspy: from {} to {}", old.facts.title(), new.facts.title()))
        }
    }
    if let Some((old, new)) = old.facts.iterations.zip(new.facts.iterations) {
        let [old, new] = [old, new].map(|iterations| Number::Count(iterations.get()));
        page.paragraph(&format!("Per iteration, of {old} and of {new}"));
    }
}

/// One metric of a comparison, and how to show it.
pub(crate) struct Measure {
    pub(crate) metric: Metric,
    pub(crate) title: String,
    pub(crate) divisors: Divisors,
    pub(crate) view: View,
    /// Whether only changes are known, and no old or new weight.
    pub(crate) is_net_change: bool,
}

impl Measure {
    fn number(&self, amount: f64) -> Number {
        Number::Decimal(self.metric, amount)
    }

    fn numbers(&self, weights: Weights) -> Vec<Number> {
        let [old, new] = self.divisors.divide(weights);
        let part = |amount| if amount > 0.0 { self.number(amount) } else { Number::Blank };
        let whole = [old, new].map(|amount| self.number(amount));
        [part(new - old), part(old - new)]
            .into_iter()
            .chain(whole.into_iter().filter(|_| !self.is_net_change))
            .collect()
    }

    /// Writes the totals, and the rows that have changed. `part` names a thread or a label's value.
    pub(crate) fn write_rows(&self, page: &mut Page, part: Option<&str>, rows: &[ChangeRow]) {
        let noun = match self.view {
            View::Sites => "site",
            View::Contexts => "context",
            _ => "function",
        };
        let changed = &rows[..rows.partition_point(|row| self.divisors.change(row.weights) != 0.0)];
        let [old, new] = self.divisors.divide(rows.iter().map(|row| row.weights).sum());
        let totals = match self.is_net_change {
            true => {
                format!("{}{}", if new < old { '-' } else { '+' }, self.number((new - old).abs()))
            }
            false => {
                format!("{} → {} ({})", self.number(old), self.number(new), percent([old, new]))
            }
        };
        let (part, count) =
            (part.map(|part| format!(" in {part}")), Number::counted(changed.len() as u64, noun));
        page.blank();
        page.title(&format!(
            "{}{}: {totals}, {count} changed",
            self.title,
            part.unwrap_or_default()
        ));
        let shown = changed.iter().take(page.presentation.rows());
        let places = shown.filter_map(|row| row.places.most_changed(row.weights, self.divisors));
        owners::mark_users_code(page, places.map(|place| place.frame));
        self.write_table(page, (noun, noun), changed, |row| row.weights, |row| self.row(row));
    }

    /// Writes the few rows that have changed most, each in a line or two.
    pub(crate) fn write_briefly(&self, page: &mut Page, rows: &[ChangeRow]) {
        const MOST_ROWS: usize = 3;
        let whole = self.divisors.change(rows.iter().map(|row| row.weights).sum());
        let leads = |row: &&ChangeRow| self.divisors.change(row.weights) * whole > 0.0;
        for row in rows.iter().filter(leads).take(MOST_ROWS) {
            let Some(place) = row.places.most_changed(row.weights, self.divisors) else { continue };
            let change = self.divisors.change(row.weights);
            let amount =
                format!("{}{}", if change < 0.0 { '-' } else { '+' }, self.number(change.abs()));
            let call = match row.contexts.as_slice() {
                [] => String::new(),
                contexts => context::heading_of(contexts, self.metric) + " ",
            };
            let caller = row.changed_users_caller(self.divisors);
            page.marks_users_code |= caller.is_some();
            page.frame(&format!("    {amount} {call}in "), place.frame);
            caller.iter().for_each(|caller| page.frame("      for ", caller.frame));
        }
    }

    /// Writes a line for each thread or value that has changed.
    pub(crate) fn write_parts(
        &self,
        page: &mut Page,
        split: &Split,
        parts: &[(Option<String>, Weights)],
    ) {
        let noun = if *split == Split::Thread { "thread" } else { "value" };
        let count = Number::counted(parts.len() as u64, noun);
        page.blank();
        page.title(&format!("{} by {}: {count} changed", self.title, split.subject()));
        let row = |(part, _): &(Option<String>, _)| Row {
            lead: part.clone().unwrap_or_else(|| split.title(None)),
            ..Row::default()
        };
        self.write_table(page, (split.subject(), noun), parts, |part| part.1, row);
    }

    fn write_table<T>(
        &self,
        page: &mut Page,
        (subject, noun): (&str, &str),
        items: &[T],
        weights: impl Fn(&T) -> Weights,
        describe: impl Fn(&T) -> Row,
    ) {
        let (shown, cut) = items.split_at(page.presentation.rows().min(items.len()));
        let size = |item| self.divisors.change(weights(item)).abs();
        let Some(largest) = shown.first().map(size) else { return };
        let row = |item| Row {
            numbers: self.numbers(weights(item)),
            weight: (size(item) / largest * 1e9) as u64,
            ..describe(item)
        };
        let mut rows: Vec<Row> = shown.iter().map(row).collect();
        if !cut.is_empty() {
            let more = Number::counted(cut.len() as u64, &format!("more {noun}"));
            let numbers = self.numbers(cut.iter().map(&weights).sum());
            rows.push(Row { lead: format!("{more} (--limit all)"), numbers, ..Row::default() });
        }
        let columns =
            ["grew", "shrank", "old", "new"].map(str::to_owned)[..rows[0].numbers.len()].to_vec();
        Table { subject: subject.to_owned(), columns, rows }.write(page);
    }

    fn row(&self, row: &ChangeRow) -> Row {
        let line = |lead: &str, MostChanged { frame, share, others }: MostChanged, certainty| {
            let tail =
                Detail::tail_of_share((share * 1e6).round() as u64, 1_000_000, others, certainty);
            Detail { tail, ..Detail::of_frame(lead, frame) }
        };
        let detail = |lead: &str, frames: &Frames| {
            Some(line(lead, frames.most_changed(row.weights, self.divisors)?, Certainty::Exact))
        };
        let users_caller =
            |lead: &str| Some(line(lead, row.changed_users_caller(self.divisors)?, row.certainty));
        let Some(context) = row.contexts.first() else {
            let frame = detail("", &row.places).and_then(|place| place.frame);
            let details = Vec::from_iter(users_caller("    for "));
            return Row { frame, details, ..Row::default() };
        };
        let mut details = Vec::from_iter(detail("    in ", &row.places));
        match self.view {
            View::Contexts => {
                details
                    .extend(context.frames()[1..].iter().map(|it| Detail::of_frame("  from ", it)));
            }
            _ => details.extend(detail("  from ", &row.callers)),
        }
        let is_new = |caller: &Detail| details.iter().all(|shown| shown.frame != caller.frame);
        details.extend(users_caller("   for ").filter(is_new));
        Row { lead: context::heading_of(&row.contexts, self.metric), details, ..Row::default() }
    }
}
