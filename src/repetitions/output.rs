//! Repetitions as CSV, JSON and a summary.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use stackspy_report::text::{Number, Page, Row, Table};
use stackspy_report::{FileError, FileErrorInternals, Format, write_whole};
use stackspy_run::{delivery, environment, stderr};

use super::repetition::Repetition;

/// The repetitions of one benchmark.
#[derive(Clone, Copy)]
pub(super) struct Recorded<'a> {
    pub(super) name: &'a str,
    pub(super) repetitions: &'a [Repetition],
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// The name in files, the name in the summary, the unit, and the value.
type Column = (&'static str, &'static str, fn(u64) -> Number, fn(&Repetition) -> Option<u64>);

const COLUMNS: [Column; 7] = [
    ("wall_ns", "wall time", Number::Nanoseconds, |r| Some(nanoseconds(r.wall_time))),
    ("cpu_ns", "CPU time", Number::Nanoseconds, |r| r.cpu_time.map(nanoseconds)),
    ("context_switches", "context switches", Number::Count, Repetition::context_switches),
    ("allocations", "allocations", Number::Count, Repetition::allocations),
    ("bytes", "bytes", Number::Bytes, Repetition::bytes),
    ("compilations", "compilations", Number::Count, |r| Some(r.compilations)),
    ("compile_ns", "compile time", Number::Nanoseconds, |r| Some(nanoseconds(r.compile_time))),
];

fn suits(format: Format) -> bool {
    matches!(format, Format::Csv | Format::Json | Format::Text)
}

fn write(recorded: Recorded<'_>, format: Format, out: &mut dyn Write) -> io::Result<()> {
    match format {
        #[cfg(feature = "csv")]
        Format::Csv => write_csv(recorded, out),
        #[cfg(not(feature = "csv"))]
        Format::Csv => Err(stackspy_report::needs_feature("CSV", "csv")),
        #[cfg(feature = "json")]
        Format::Json => write_json(recorded, out),
        #[cfg(not(feature = "json"))]
        Format::Json => Err(stackspy_report::needs_feature("JSON", "json")),
        _ => out.write_all(summary(recorded).as_bytes()),
    }
}

pub(super) fn save(recorded: Recorded<'_>, path: &Path) -> Result<(), FileError> {
    let Some(format) = Format::of(path).filter(|&format| suits(format)) else {
        let cause = "repetitions are saved as .csv, .json or .txt";
        return Err(FileError::writing(path, io::Error::new(io::ErrorKind::InvalidInput, cause)));
    };
    write_whole(path, |out| write(recorded, format, out))
}

pub(super) fn deliver(recorded: Recorded<'_>) {
    let write = |format, out: &mut dyn Write| write(recorded, format, out);
    let saved = delivery::save_outputs("repetitions", Some(recorded.name), suits, write);
    saved.announce_or(|| stderr::print(&(summary(recorded) + "\n")));
}

#[cfg(feature = "csv")]
fn write_csv(recorded: Recorded<'_>, out: &mut dyn Write) -> io::Result<()> {
    // A spreadsheet would run `=1+1` and turn `3-4` into a date. An apostrophe keeps them text.
    let guard = if recorded.name.starts_with(char::is_alphabetic) { "" } else { "'" };
    let name = format!("{guard}{}", recorded.name);
    let mut csv = csv::Writer::from_writer(out);
    csv.write_record(["name", "repetition"].into_iter().chain(COLUMNS.map(|column| column.0)))?;
    for (number, repetition) in (1u64..).zip(recorded.repetitions) {
        let values = COLUMNS
            .map(|column| column.3(repetition).map(|value| value.to_string()).unwrap_or_default());
        csv.write_record([name.clone(), number.to_string()].into_iter().chain(values))?;
    }
    csv.flush()
}

#[cfg(feature = "json")]
fn write_json(recorded: Recorded<'_>, out: &mut dyn Write) -> io::Result<()> {
    let object = |repetition: &Repetition| {
        COLUMNS.map(|column| (column.0, column.3(repetition))).into_iter().collect()
    };
    let repetitions: Vec<serde_json::Value> = recorded.repetitions.iter().map(object).collect();
    let file = serde_json::json!({
        "format": "stackspy-repetitions", "version": 1, "name": recorded.name, "repetitions": repetitions,
    });
    writeln!(out, "{file:#}")
}

/// The median, and the distance between the quartiles.
fn median_and_spread(mut values: Vec<u64>) -> Option<[u64; 2]> {
    values.sort_unstable();
    let last = values.len().checked_sub(1)?;
    let quartile = |quarters: usize| {
        let (at, part) = (last * quarters / 4, (last * quarters % 4) as u64);
        values[at] + (values[last.min(at + 1)] - values[at]) * part / 4
    };
    Some([quartile(2), quartile(3) - quartile(1)])
}

pub(super) fn summary(recorded: Recorded<'_>) -> String {
    let repetitions = recorded.repetitions;
    let all: Vec<&Repetition> = repetitions.iter().collect();
    let (compiling, quiet) = all.iter().partition(|repetition| repetition.compilations > 0);
    let groups: [Vec<&Repetition>; 3] = [all, compiling, quiet];
    let row = |lead: String, numbers: [Number; 3]| Row {
        lead,
        numbers: numbers.to_vec(),
        ..Row::default()
    };
    let mut rows =
        vec![row("repetitions".into(), groups.each_ref().map(|g| Number::Count(g.len() as u64)))];
    for (_, title, unit, value) in COLUMNS {
        let figures = groups
            .each_ref()
            .map(|g| median_and_spread(g.iter().copied().filter_map(value).collect()));
        let numbers = |at: usize| {
            figures.map(|figures| figures.map_or(Number::Blank, |figures| unit(figures[at])))
        };
        if figures[0].is_some() {
            rows.push(row(format!("{title}, median"), numbers(0)));
            rows.extend(
                title.ends_with("time").then(|| row("  interquartile range".into(), numbers(1))),
            );
        }
    }
    let mut page = Page::new(&environment().presentation, false);
    page.title(&format!("stackspy: {}, repetitions", recorded.name));
    let columns = ["all", "compiling", "quiet"].map(str::to_owned).to_vec();
    Table { subject: String::new(), columns, rows }.write(&mut page);
    page.finish()
}

#[cfg(test)]
mod tests {
    #[test]
    fn quartiles_are_interpolated() {
        assert_eq!(super::median_and_spread(vec![400, 100, 200, 300]), Some([250, 150]));
        assert_eq!(super::median_and_spread(vec![7]), Some([7, 0]));
        assert_eq!(super::median_and_spread(Vec::new()), None);
    }
}
