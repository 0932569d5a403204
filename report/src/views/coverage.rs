//! Which lines and functions ran, from a tracer's counts.

use std::collections::BTreeMap;

use stackspy_model::{Metric, Presentation, Recording, Tag};
use stackspy_process::Unrecorded;

/// Which lines and functions of each source ran. Coverage prints as a summary per source.
///
/// ```no_run
/// # mod stackspy { pub use {stackspy_model::*, stackspy_report::*}; }
/// let coverage = stackspy::Profile::load("trace.json")?.coverage();
/// for source in coverage.sources() {
///     for (line, _) in source.lines().filter(|&(_, count)| count == 0) {
///         println!("{}:{line} never ran", source.source());
///     }
/// }
/// # Ok::<(), stackspy::FileError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    pub(crate) sources: Unrecorded<Vec<SourceCoverage>>,
    pub(crate) notes: Unrecorded<Vec<String>>,
    pub(crate) presentation: Unrecorded<Presentation>,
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
        // The counts are first summed by place, which adds up a place's tiers.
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
}

/// How many lines or functions ran, of how many.
#[derive(Clone, Copy, Default)]
pub(crate) struct Covered {
    pub(crate) ran: u64,
    pub(crate) all: u64,
}

impl Covered {
    pub(crate) fn of(counts: impl Iterator<Item = u64>) -> Self {
        let mut covered = Self::default();
        for count in counts {
            covered.ran += u64::from(count > 0);
            covered.all += 1;
        }
        covered
    }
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

    /// The count of a line, if a statement starts on it.
    pub(crate) fn line(&self, number: u32) -> Option<u64> {
        self.0.lines.get(&number).copied()
    }

    pub(crate) fn covered_functions(&self) -> Covered {
        Covered::of(self.0.functions.values().copied())
    }
}
