//! Reads the lines around a page's hot frames from the files that the profile names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use stackspy_model::{Metric, Recording, SourceSection, source};
use stackspy_process::startup;

use super::catalog::Catalog;
use super::stacks::{Fold, PageStack};
use crate::text::escape;

/// A frame is hot if it has this much of some metric.
const LEAST_SHARE: f64 = 0.001;
const MOST_FRAMES: usize = 1000;
const LINES_AROUND: u32 = 4;
/// The most lines that are shown of a guest's frame, which may cover its whole function.
const MOST_LINES: u32 = 60;
const MOST_LINE_BYTES: usize = 300;
const MOST_FILE_BYTES: u64 = 16 << 20;
/// A profile or a script can name any file, so only files with these extensions are read, and those
/// of a frame's language.
const EXTENSIONS: [&str; 16] = [
    "rs", "c", "h", "cc", "cpp", "hpp", "go", "zig", "swift", "lua", "js", "ts", "py", "rb",
    "rhai", "wat",
];

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Excerpt {
    path: String,
    /// Whether the file is newer than the profile.
    is_changed: bool,
    lines: Vec<(u32, String)>,
}

/// The excerpts around the hot frames, by the file's name in the profile.
pub(super) fn excerpts<'a>(
    recording: &Recording,
    catalog: &Catalog<'a>,
    stacks: &[PageStack],
    metrics: &[Metric],
) -> BTreeMap<&'a str, Excerpt> {
    if recording.presentation.source == Some(false) {
        return BTreeMap::new();
    }
    let mut wanted: BTreeMap<&str, BTreeSet<u32>> = BTreeMap::new();
    for section in hot_sections(recording, catalog, stacks, metrics) {
        let (first, last) = (section.line(), last_line(section));
        let lines = first.saturating_sub(LINES_AROUND)..=last.saturating_add(LINES_AROUND);
        wanted.entry(section.source()).or_default().extend(lines);
    }
    let excerpt = |(file, lines)| Some((file, read(recording, file, &lines)?));
    wanted.into_iter().filter_map(excerpt).collect()
}

pub(super) fn last_line(section: &SourceSection) -> u32 {
    section.end_line().clamp(section.line(), section.line().saturating_add(MOST_LINES))
}

fn hot_sections<'a>(
    recording: &Recording,
    catalog: &Catalog<'a>,
    stacks: &[PageStack],
    metrics: &[Metric],
) -> Vec<&'a SourceSection> {
    let totals = recording.totals();
    let mut shares = vec![0.0; catalog.frames.len()];
    for PageStack { sample, frames, .. } in stacks.iter().filter(|stack| stack.side == 0) {
        let share = |&metric| sample.values.get(metric) as f64 / totals.get(metric).max(1) as f64;
        let share = metrics.iter().map(share).fold(0.0, f64::max);
        for id in frames.iter().filter(|frame| frame.fold() == Fold::Shown).map(|frame| frame.id())
        {
            shares[catalog.index(0, id)] += share;
        }
    }
    let sections = catalog.frames.iter().zip(shares).filter_map(|((_, entry), share)| {
        Some((entry.section().filter(|section| share >= LEAST_SHARE && is_code(section))?, share))
    });
    let mut sections: Vec<_> = sections.collect();
    sections.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    sections.into_iter().take(MOST_FRAMES).map(|(section, _)| section).collect()
}

fn is_code(section: &SourceSection) -> bool {
    let extension = Path::new(section.source()).extension().and_then(|text| text.to_str());
    let is_known =
        |extension| EXTENSIONS.contains(&extension) || section.language() == Some(extension);
    section.line() > 0 && extension.is_some_and(is_known)
}

/// Reads the wanted lines of a file; `None` if it is not on this machine.
fn read(recording: &Recording, file: &str, wanted: &BTreeSet<u32>) -> Option<Excerpt> {
    let path = startup::folder().join(file);
    // A pipe would never end.
    let metadata = path.metadata().ok().filter(|it| it.is_file() && it.len() <= MOST_FILE_BYTES)?;
    let bytes = std::fs::read(&path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines());
    let lines = lines.filter(|(number, _)| wanted.contains(number)).map(|(number, line)| {
        let start = &line[..line.floor_char_boundary(MOST_LINE_BYTES)];
        let end = if start.len() < line.len() { "…" } else { "" };
        (number, escape(&start.replace('\t', "    ")) + end)
    });
    let times = metadata.modified().ok().zip(recording.facts.started);
    Some(Excerpt {
        path: escape(source::without_store(file)),
        is_changed: times.is_some_and(|(modified, started)| modified > started),
        lines: lines.collect(),
    })
}
