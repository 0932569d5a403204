//! Which lines and functions ran, from a tracer's counts.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use stackspy_process::{Unrecorded, own_work, write_unrecorded};

use crate::model::Recording;
use crate::settings::Presentation;
use crate::text::{Number, Page, Row, Table, escape};
use crate::{Metric, Tag};

/// Which lines and functions of each source ran. It prints as a summary per source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    sources: Unrecorded<Vec<SourceCoverage>>,
    notes: Unrecorded<Vec<String>>,
    presentation: Unrecorded<Presentation>,
}

/// The counts of one source. Lines and functions that never ran have a count of zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceCoverage(Unrecorded<SourceCounts>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct SourceCounts {
    source: String,
    lines: BTreeMap<u32, u64>,
    functions: BTreeMap<(u32, String), u64>,
}

impl Coverage {
    pub(crate) fn of(recording: &Recording) -> Self {
        // First by place, to add up its tiers.
        let mut places: BTreeMap<_, u64> = BTreeMap::new();
        for sample in &recording.samples {
            let frame = sample.stack.first().map(|&id| recording.frame(id));
            let Some(frame) = frame.filter(|frame| recording.presentation.filter.matches(frame))
            else {
                continue;
            };
            if let Some(section) = frame.section().filter(|section| section.line() > 0) {
                let count = places.entry((section, frame.name(), frame.tags())).or_default();
                *count = count.saturating_add(sample.values.get(Metric::Executions));
            }
        }
        let mut sources: BTreeMap<&str, SourceCounts> = BTreeMap::new();
        for ((section, name, tags), count) in places {
            let source = sources.entry(section.source()).or_default();
            if tags.contains(&Tag::ROOT) {
                let calls = source.functions.entry((section.line(), name.to_owned())).or_default();
                *calls = calls.saturating_add(count);
            }
            if tags.contains(&Tag::STATEMENT) {
                let line = source.lines.entry(section.line()).or_default();
                *line = count.max(*line);
            }
        }
        let named =
            |(source, counts): (&str, _)| SourceCounts { source: source.to_owned(), ..counts };
        let sources = sources.into_iter().map(named);
        let sources = sources.filter(|source| source.lines.len() + source.functions.len() > 0);
        let sources: Vec<_> = sources.map(|counts| SourceCoverage(counts.into())).collect();
        Self {
            sources: sources.into(),
            notes: recording.facts.notes.clone().into(),
            presentation: recording.presentation.clone().into(),
        }
    }

    /// The sources, by name.
    pub fn sources(&self) -> &[SourceCoverage] {
        &self.sources
    }

    /// The tracefile that `genhtml` and coverage services read.
    pub fn to_lcov(&self) -> String {
        self.sources.with(|sources| sources.iter().map(SourceCoverage::to_lcov).collect())
    }

    fn summary(&self) -> String {
        let row = |SourceCoverage(source): &SourceCoverage| {
            let [lines, functions] = [ran(source.lines.values()), ran(source.functions.values())];
            let cells = |(ran, all)| match all {
                0 => [Number::Blank; 3],
                _ => [Number::Share(ran, all), Number::Count(ran), Number::Count(all)],
            };
            Row {
                lead: source.source.clone(),
                numbers: [cells(lines), cells(functions)].concat(),
                ..Row::default()
            }
        };
        let columns = ["lines", "ran", "of", "functions", "ran", "of"].map(str::to_owned).to_vec();
        let mut page = Page::new(&self.presentation, false);
        page.title(&format!(
            "Coverage of {}",
            Number::counted(self.sources.len() as u64, "source")
        ));
        Table {
            subject: "source".to_owned(),
            columns,
            rows: self.sources.iter().map(row).collect(),
        }
        .write(&mut page);
        self.notes.iter().for_each(|note| page.paragraph(&format!("note: {note}")));
        page.finish()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_unrecorded(f, || self.summary())
    }
}

/// How many of the counts are above zero, and how many there are.
fn ran<'a>(counts: impl ExactSizeIterator<Item = &'a u64>) -> (u64, u64) {
    let all = counts.len() as u64;
    (counts.filter(|&&count| count > 0).count() as u64, all)
}

impl SourceCoverage {
    /// The path or name of the source.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// Each line on which a statement starts, with the highest count among those that do.
    pub fn lines(&self) -> impl Iterator<Item = (u32, u64)> {
        self.0.lines.iter().map(|(&line, &count)| (line, count))
    }

    /// Each function's name, first line and calls.
    pub fn functions(&self) -> impl Iterator<Item = (&str, u32, u64)> {
        self.0.functions.iter().map(|((line, name), &calls)| (name.as_str(), *line, calls))
    }

    /// The source's `text` with each line's count before it, and `#####` where that is zero.
    pub fn listing(&self, text: &str) -> String {
        let annotated =
            (1..).zip(text.trim_start_matches('\u{feff}').lines()).map(|(number, line)| {
                let count = match self.0.lines.get(&number) {
                    None => String::new(),
                    Some(0) => "#####".to_owned(),
                    Some(&count) => Number::Count(count).to_string(),
                };
                format!("{count:>13} {number:>5} | {}\n", escape(&line.replace('\t', "    ")))
            });
        own_work(|| annotated.collect())
    }

    fn to_lcov(&self) -> String {
        let mut record = format!("TN:\nSF:{}\n", escape(&self.0.source));
        // lcov knows a function by its name alone, which ends at a comma.
        let name = |name: &str, line| format!("{}:{line}", escape(name).replace(',', "，"));
        // Writing to a `String` cannot fail.
        for (function, line, calls) in self.functions() {
            let _ = writeln!(record, "FN:{line},{0}\nFNDA:{calls},{0}", name(function, line));
        }
        let (hit, found) = ran(self.0.functions.values());
        let _ = writeln!(record, "FNF:{found}\nFNH:{hit}");
        // genhtml drops a source without lines, so where only roots were counted, they stand in.
        let of_roots = || self.functions().map(|(_, line, calls)| (line, calls)).collect();
        let lines = if self.0.lines.is_empty() { &of_roots() } else { &self.0.lines };
        for (line, count) in lines {
            let _ = writeln!(record, "DA:{line},{count}");
        }
        let (hit, found) = ran(lines.values());
        record + &format!("LF:{found}\nLH:{hit}\nend_of_record\n")
    }
}
