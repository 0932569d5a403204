//! What grew and shrank between two profiles. Functions are matched by name, because lines move.

use std::collections::BTreeMap;

use stackspy_model::internals::{EntryInternals, MetricInternals};
use stackspy_model::{Kind, Metric, Recording};

use crate::ProfileRow;
use crate::text::{self, FactsText, Number, Page, Row, Table};

/// The old weight and the new one. Weights per iteration have decimals.
type Weights = [f64; 2];

/// The differences between two profiles.
pub struct Comparison {
    /// The report.
    pub text: String,
    totals: Vec<(Metric, Weights)>,
}

fn growth([old, new]: Weights) -> String {
    match (old, new) {
        (0.0, 0.0) => "+0.0%".to_owned(),
        (0.0, _) => "from nothing".to_owned(),
        _ => format!("{:+.1}%", (new - old) * 100.0 / old),
    }
}

impl Comparison {
    /// A message for each total that has grown by more than this many percent.
    pub fn excesses(&self, allowed: f64) -> Vec<String> {
        let over = self.totals.iter().filter(|(_, [old, new])| (new - old) * 100.0 > allowed * old);
        over.map(|&(metric, totals)| {
            let name = if metric == Metric::Millionths { "the weight" } else { metric.name() };
            format!("{name} grew {}, and the limit is {allowed}%", growth(totals))
        })
        .collect()
    }
}

/// Compares two recordings, which must be of one kind.
pub fn compare(old: Recording, new: Recording, colour: bool) -> Comparison {
    let settings = new.presentation.clone();
    let metrics = match settings.metric {
        None if new.facts.kind == Kind::Live => {
            vec![Metric::LiveBytes, Metric::Bytes, Metric::Allocations]
        }
        None if new.facts.kind.is_memory() => vec![Metric::Bytes, Metric::Allocations],
        None if old.metric() == Metric::Millionths => vec![Metric::Millionths],
        _ => vec![new.metric()],
    };
    let mut page = Page::new(&settings, colour);
    page.title(&format!("stackspy: from {} to {}", old.facts.title(), new.facts.title()));
    if let Some((old, new)) = old.facts.iterations.zip(new.facts.iterations) {
        let [old, new] = [old, new].map(|iterations| Number::Count(iterations.get()));
        page.paragraph(&format!("Per iteration, of {old} and of {new}"));
    }
    let (mut sides, mut totals) = ([old, new], Vec::new());
    for metric in metrics {
        let mut functions: BTreeMap<_, (ProfileRow, [u64; 2])> = BTreeMap::new();
        for (side, recording) in sides.iter_mut().enumerate() {
            (recording.presentation.metric, recording.presentation.by_thread) =
                (Some(metric), Some(false));
            if metric == Metric::Millionths {
                recording.add_decimals();
            }
            for row in text::histogram(recording) {
                let (entry, file) = (row.entry(), row.entry().to_plain().1);
                let key = (
                    entry.data().function_key(),
                    file.filter(|_| entry.is_guest()).map(str::to_owned),
                );
                let (shown, weights) = functions.entry(key).or_insert((row.clone(), [0; 2]));
                (*shown, weights[side]) =
                    (row.clone(), weights[side].saturating_add(row.self_weight()));
            }
        }
        let divisors =
            sides.each_ref().map(|side| side.facts.divisor(metric).map_or(1, |count| count.get()));
        let changes = Changes { metric, divisors, functions: functions.into_values().collect() };
        let weights = changes.write(&mut page, settings.rows());
        // What is alive leads the report, and fails a gate only if it was asked for.
        if metric != Metric::LiveBytes || settings.metric.is_some() {
            totals.push((metric, weights));
        }
    }
    Comparison { text: page.finish(), totals }
}

struct Changes {
    metric: Metric,
    divisors: [u64; 2],
    functions: Vec<(ProfileRow, [u64; 2])>,
}

impl Changes {
    /// Sums the old and the new weights. It divides last, so that equal totals stay equal.
    fn sum<'a>(&self, functions: impl Iterator<Item = &'a [u64; 2]> + Clone) -> Weights {
        let sum = |side: usize| {
            functions.clone().map(|weights| weights[side]).fold(0, u64::saturating_add)
        };
        [0, 1].map(|side| sum(side) as f64 / self.divisors[side] as f64)
    }

    fn number(&self, amount: f64) -> Number {
        Number::Decimal(self.metric, amount)
    }

    fn numbers(&self, [old, new]: Weights) -> Vec<Number> {
        let part = |amount| if amount > 0.0 { self.number(amount) } else { Number::Blank };
        vec![part(new - old), part(old - new), self.number(old), self.number(new)]
    }

    /// Writes the table of changes, and returns the totals.
    fn write(&self, page: &mut Page, limit: usize) -> Weights {
        let totals = self.sum(self.functions.iter().map(|(_, weights)| weights));
        let change = |weights: &[u64; 2]| {
            let [old, new] = self.sum([weights].into_iter());
            (new - old).abs()
        };
        let mut changed: Vec<_> =
            self.functions.iter().filter(|(_, weights)| change(weights) > 0.0).collect();
        changed.sort_by(|(_, a), (_, b)| change(b).total_cmp(&change(a)));
        let [old, new] = totals.map(|total| self.number(total));
        let count = Number::counted(changed.len() as u64, "function");
        page.blank();
        page.title(&format!(
            "{}: {old} → {new} ({}), {count} changed",
            self.metric.title(),
            growth(totals)
        ));

        let Some((_, largest)) = changed.first().filter(|_| limit > 0) else { return totals };
        let (shown, cut) = changed.split_at(limit.min(changed.len()));
        text::mark_users_code(page, shown.iter().map(|(row, _)| row.entry()));
        let row = |(row, weights): &&(ProfileRow, [u64; 2])| Row {
            frame: Some(row.entry().clone()),
            details: Vec::from_iter(text::users_caller(row)),
            numbers: self.numbers(self.sum([weights].into_iter())),
            weight: (change(weights) / change(largest) * 1e9) as u64,
            ..Row::default()
        };
        let mut rows: Vec<Row> = shown.iter().map(row).collect();
        if !cut.is_empty() {
            let lead =
                format!("{} (--limit all)", Number::counted(cut.len() as u64, "more function"));
            let numbers = self.numbers(self.sum(cut.iter().map(|(_, weights)| weights)));
            rows.push(Row { lead, numbers, ..Row::default() });
        }
        let columns = ["grew", "shrank", "old", "new"].map(str::to_owned).to_vec();
        Table { subject: "function".to_owned(), columns, rows }.write(page);
        totals
    }
}
