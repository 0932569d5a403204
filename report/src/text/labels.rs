//! The table of a label's values.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_model::labels::LabelTotals;
use stackspy_model::{Kind, Metric, Recording, Values};

use super::{Number, Page, Row, Table};
use crate::views::parts::Split;

/// How many of the heaviest values get a report of their own.
const VALUES_IN_DETAIL: usize = 3;

/// All that is known of one value.
#[derive(Default)]
struct ValueSums {
    totals: LabelTotals,
    values: Values,
}

impl ValueSums {
    /// What the rows are ranked by. A value's time is that of its entries, since a future that waits
    /// has none on a thread. Work that was not entered, or has not ended, has only that on threads.
    fn weight(&self, recording: &Recording) -> u64 {
        let elapsed = if ranks_by_elapsed(recording) { self.totals.entries.elapsed() } else { 0 };
        self.values.get(recording.metric()).max(elapsed)
    }

    fn numbers(&self, recording: &Recording) -> [(&'static str, Option<Number>); 10] {
        let (kind, metric) = (recording.facts.kind, recording.metric());
        let elapsed = if ranks_by_elapsed(recording) { self.totals.entries.elapsed() } else { 0 };
        let LabelTotals { entries, cpu_nanoseconds, bytes } = &self.totals;
        let known = |amount: u64, number: fn(u64) -> Number| (amount > 0).then(|| number(amount));
        let wall = if kind == Kind::Wall { self.values.get(Metric::Nanoseconds) } else { 0 };
        let has_column = matches!(metric, Metric::Bytes | Metric::LiveBytes)
            || (kind.is_time() && metric == Metric::Nanoseconds);
        [
            ("total", (!has_column).then(|| Number::of(metric, self.values.get(metric)))),
            ("entries", known(entries.count(), Number::Count)),
            ("elapsed", known(elapsed, Number::Nanoseconds)),
            ("CPU", known(*cpu_nanoseconds, Number::Nanoseconds)),
            ("wall", known(wall, Number::Nanoseconds)),
            ("median", entries.percentile(50).map(Number::Nanoseconds)),
            ("99th", entries.percentile(99).map(Number::Nanoseconds)),
            ("suspended", known(entries.suspended, Number::Nanoseconds)),
            ("bytes", known(*bytes, Number::Bytes)),
            ("alive", known(self.values.get(Metric::LiveBytes), Number::Bytes)),
        ]
    }
}

/// Whether the slowest values come first.
pub(crate) fn ranks_by_elapsed(recording: &Recording) -> bool {
    recording.facts.kind.is_time() && recording.presentation.metric.is_none()
}

/// Writes the table, and returns the parts of the recording that get a report of their own. If
/// nothing has the label, it says so and returns `None`.
pub(super) fn write(page: &mut Page, recording: &Recording, key: &str) -> Option<Vec<Recording>> {
    let mut by_value: BTreeMap<Option<&str>, ValueSums> = BTreeMap::new();
    for sample in &recording.samples {
        let sums = by_value.entry(sample.labels.get(key)).or_default();
        sums.values += &sample.values;
        sums.totals.add(&LabelTotals::of(recording.facts.kind, &sample.values));
    }
    for (value, totals) in recording.label_totals.by_value(key) {
        by_value.entry(value).or_default().totals.add(&totals);
    }
    let without = by_value.remove(&None).unwrap_or_default();
    page.blank();
    if by_value.is_empty() {
        page.paragraph(&describe_absent_label(recording, key));
        return None;
    }
    let mut values: Vec<_> =
        by_value.into_iter().filter_map(|(value, sums)| Some((value?, sums))).collect();
    values.sort_by_key(|(_, sums)| Reverse((sums.weight(recording), sums.totals.entries.count())));
    page.title(&format!(
        "By {key} in {}: {}",
        recording.facts.name,
        Number::counted(values.len() as u64, "value")
    ));

    let (shown, cut) = values.split_at(recording.presentation.rows().min(values.len()));
    let mut more = ValueSums::default();
    for (_, sums) in cut {
        more.totals.add(&sums.totals);
        more.values += &sums.values;
    }
    let numbers = |sums: &ValueSums| {
        sums.numbers(recording).map(|(_, number)| number.unwrap_or(Number::Blank)).to_vec()
    };
    let row = |name: &str, sums: &ValueSums| Row {
        lead: name.to_owned(),
        numbers: numbers(sums),
        weight: sums.weight(recording),
        ..Row::default()
    };
    let mut rows: Vec<Row> = shown.iter().map(|(value, sums)| row(value, sums)).collect();
    if !cut.is_empty() {
        rows.push(Row::of_more(cut.len(), "value", numbers(&more)));
    }
    if !without.values.is_zero() {
        rows.push(row(&format!("[no {key}]"), &without));
    }
    let columns = more.numbers(recording).map(|(name, _)| name.to_owned()).to_vec();
    Table { subject: key.to_owned(), columns, rows }.without_blank_columns().write(page);

    let heaviest = shown.iter().filter(|(_, sums)| !sums.values.is_zero()).take(VALUES_IN_DETAIL);
    let split = Split::Label(key.to_owned());
    Some(heaviest.map(|(value, _)| split.only(recording, Some(value))).collect())
}

/// Says that nothing has a label's key, and which keys there are.
pub fn describe_absent_label(recording: &Recording, key: &str) -> String {
    let nothing = if recording.facts.range.is_some() { "Nothing in this range" } else { "Nothing" };
    match Vec::from_iter(recording.label_keys()).join(", ").as_str() {
        "" => format!("{nothing} has the label {key}, nor any other."),
        keys => format!("{nothing} has the label {key}. There are: {keys}."),
    }
}
