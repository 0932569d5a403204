//! Prints coverage: a summary for each source, and a source's text with its counts.

use std::fmt;

use stackspy_process::{own_work, write_unrecorded};

use super::fit::escape;
use super::number::Number;
use super::page::Page;
use super::table::{Row, Table};
use crate::views::coverage::{Coverage, Covered, SourceCoverage};

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_unrecorded(f, || summary(self))
    }
}

fn summary(coverage: &Coverage) -> String {
    let sources = coverage.sources();
    let mut page = Page::new(&coverage.presentation, false);
    page.title(&format!("Coverage of {}", Number::counted(sources.len() as u64, "source")));
    let table = Table {
        subject: "source".to_owned(),
        columns: ["lines", "ran", "of", "functions", "ran", "of"].map(str::to_owned).to_vec(),
        rows: sources.iter().map(row).collect(),
    };
    table.write(&mut page);
    for note in coverage.notes.iter() {
        page.paragraph(&format!("note: {note}"));
    }
    page.finish()
}

fn row(source: &SourceCoverage) -> Row {
    let cells = |Covered { ran, all }| match all {
        0 => [Number::Blank; 3],
        _ => [Number::Share(ran, all), Number::Count(ran), Number::Count(all)],
    };
    let lines = Covered::of(source.lines().map(|(_, count)| count));
    Row {
        lead: source.source().to_owned(),
        numbers: [cells(lines), cells(source.covered_functions())].concat(),
        ..Row::default()
    }
}

impl SourceCoverage {
    /// The source's `text` with each line's count before it, and `#####` where that is zero.
    pub fn listing(&self, text: &str) -> String {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
        let annotated = lines.map(|(number, line)| {
            let count = match self.line(number) {
                None => String::new(),
                Some(0) => "#####".to_owned(),
                Some(count) => Number::Count(count).to_string(),
            };
            format!("{count:>13} {number:>5} | {}\n", escape(&line.replace('\t', "    ")))
        });
        own_work(|| annotated.collect())
    }
}
