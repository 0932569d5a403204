//! Picks an output's names at its first write, so that it destroys no other writer's files.

use std::time::SystemTime;

use stackspy_process::{os, startup};

use crate::file_names::FileNames;

/// Stands before the names of the last run's files. A pattern such as `live-*.json` then matches
/// only this run's.
const PREVIOUS: &str = "previous.";

/// What becomes of the files that an earlier run has left under an output's names.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EarlierFiles {
    Replace,
    /// They are renamed, and replace those of the run before.
    Keep,
}

/// The first of `a.json`, `a.2.json`, `a.3.json` that no other writer of this run has used. Call
/// this while the folder is locked, before the write with `number`.
pub(crate) fn claim(wanted: &FileNames, number: u64, earlier: EarlierFiles) -> FileNames {
    let run_began = os::run_began().map_or(startup::time(), |time| time.min(startup::time()));
    let others = (2..).map(|count: u64| wanted.with_part(&count.to_string()));
    let mut candidates = [wanted.clone()].into_iter().chain(others);
    let free = candidates.find(|names| !is_written_since(names, number, run_began));
    let names = free.unwrap_or_else(|| wanted.clone());
    if earlier == EarlierFiles::Keep {
        keep_as_previous(&names, number);
    }
    names
}

fn is_written_since(names: &FileNames, number: u64, time: SystemTime) -> bool {
    let modified = |number| names.numbered(number).metadata().and_then(|file| file.modified());
    names.existing(number).into_iter().any(|number| modified(number).is_ok_and(|at| at >= time))
}

/// If a file cannot be renamed, the write that follows meets the same refusal, and reports it.
fn keep_as_previous(names: &FileNames, number: u64) {
    let (existing, previous) = (names.existing(number), names.with_prefix(PREVIOUS));
    if existing.is_empty() {
        return;
    }
    for number in previous.existing(number) {
        let _ = std::fs::remove_file(previous.numbered(number));
    }
    for number in existing {
        let _ = std::fs::rename(names.numbered(number), previous.numbered(number));
    }
}
