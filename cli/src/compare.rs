//! What grew and shrank between two profiles. Functions are matched by name, because lines move.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackspy_report::internals::MetricInternals;
use stackspy_report::model::{Recording, path};
use stackspy_report::text::{Number, Page, Row, Table};
use stackspy_report::{Metric, StackTraceEntry};

pub struct Comparison {
    pub text: String,
    totals: Vec<(Metric, [u64; 2])>,
}

fn growth([old, new]: [u64; 2]) -> String {
    match old {
        0 if new > 0 => "from nothing".to_owned(),
        _ => format!("{:+.1}%", (new as f64 - old as f64) * 100.0 / old.max(1) as f64),
    }
}

impl Comparison {
    /// A message for each total that has grown by more than this many percent.
    pub fn excesses(&self, allowed: f64) -> Vec<String> {
        let over = self.totals.iter().filter(|(_, [old, new])| {
            new.saturating_sub(*old) as f64 * 100.0 > allowed * *old as f64
        });
        over.map(|&(metric, totals)| {
            format!("{} grew {}, and the limit is {allowed}%", metric.name(), growth(totals))
        })
        .collect()
    }
}

pub fn compare(old: Recording, new: Recording, colour: bool) -> Result<Comparison, String> {
    let (kind, settings) = (new.facts.kind, new.presentation.clone());
    if old.facts.kind != kind {
        return Err(format!("their kinds are {} and {}", old.facts.kind.name(), kind.name()));
    }
    let metrics = match settings.metric {
        None if kind.is_memory() => vec![Metric::Bytes, Metric::Allocations],
        _ => vec![new.metric()],
    };
    let mut page = Page::new(&settings, colour);
    page.title(&format!("stackspy: from {} to {}", old.facts.title(), new.facts.title()));
    let profiles = [old, new].map(|recording| recording.into_profile().by_thread(false));
    let mut profiles = Vec::from(profiles);
    let compare_by = |metric| {
        let mut functions: BTreeMap<_, (StackTraceEntry, [u64; 2])> = BTreeMap::new();
        profiles = profiles.drain(..).map(|profile| profile.metric(metric)).collect();
        for (side, profile) in profiles.iter().enumerate() {
            for row in profile.histogram() {
                let (name, file, _) = row.entry().to_plain();
                let key =
                    (path::plain(name), file.filter(|_| row.entry().is_guest()).map(str::to_owned));
                let (entry, weights) =
                    functions.entry(key).or_insert((row.entry().clone(), [0; 2]));
                (*entry, weights[side]) =
                    (row.entry().clone(), weights[side].saturating_add(row.self_weight()));
            }
        }
        (
            metric,
            write_changes(&mut page, metric, functions.into_values().collect(), settings.rows()),
        )
    };
    let totals = metrics.into_iter().map(compare_by).collect();
    Ok(Comparison { text: page.finish(), totals })
}

fn sums(functions: &[(StackTraceEntry, [u64; 2])]) -> [u64; 2] {
    [0, 1]
        .map(|side| functions.iter().map(|(_, weights)| weights[side]).fold(0, u64::saturating_add))
}

/// Returns the totals.
fn write_changes(
    page: &mut Page,
    metric: Metric,
    mut functions: Vec<(StackTraceEntry, [u64; 2])>,
    limit: usize,
) -> [u64; 2] {
    let totals = sums(&functions);
    functions.retain(|(_, [old, new])| old != new);
    functions.sort_by_key(|&(_, [old, new])| Reverse(old.abs_diff(new)));
    let [old, new] = totals.map(|total| Number::of(metric, total));
    let changed = Number::counted(functions.len() as u64, "function");
    page.blank();
    page.title(&format!(
        "{}: {old} → {new} ({}), {changed} changed",
        metric.title(),
        growth(totals)
    ));

    let numbers = |[old, new]: [u64; 2]| {
        let part = |amount| if amount == 0 { Number::Blank } else { Number::of(metric, amount) };
        vec![
            part(new.saturating_sub(old)),
            part(old.saturating_sub(new)),
            Number::of(metric, old),
            Number::of(metric, new),
        ]
    };
    let (shown, cut) = functions.split_at(limit.min(functions.len()));
    let row = |(entry, weights): &(StackTraceEntry, [u64; 2])| Row {
        frame: Some(entry.clone()),
        numbers: numbers(*weights),
        weight: weights[0].abs_diff(weights[1]),
        ..Row::default()
    };
    let mut rows: Vec<Row> = shown.iter().map(row).collect();
    if !rows.is_empty() {
        let lead = format!("{} (--limit all)", Number::counted(cut.len() as u64, "more function"));
        rows.extend((!cut.is_empty()).then(|| Row {
            lead,
            numbers: numbers(sums(cut)),
            ..Row::default()
        }));
        let columns = ["grew", "shrank", "old", "new"].map(str::to_owned).to_vec();
        Table { subject: "function".to_owned(), columns, rows }.write(page);
    }
    totals
}
