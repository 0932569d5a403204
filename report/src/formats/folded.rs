//! Folded stacks: one line for each, outermost frame first, then a space and the weight.

use std::io::{self, Write};

use super::numbering::Numbering;
use super::read::DEEPEST_STACK;
use crate::internals::EntryInternals;
use crate::model::{Facts, FrameId, Kind, Recording, Sample, path};
use crate::text::escape;
use crate::views::selector::Selector;
use crate::{FrameData, Metric, Origin, StackTraceEntry};

/// The format has no quoting. So the separator becomes its full-width twin, and a space before a
/// final number, which readers would take for a second weight, becomes a no-break one.
fn field(text: &str) -> String {
    let text = escape(text.trim()).replace(';', "；");
    match text.rsplit_once(' ') {
        Some((start, last)) if last.parse::<f64>().is_ok() => format!("{start}\u{a0}{last}"),
        _ if text.is_empty() => "[unnamed]".to_owned(),
        // Readers skip comments.
        _ if text.starts_with('#') => text.replacen('#', "＃", 1),
        _ => text,
    }
}

fn frame_field(frame: &StackTraceEntry) -> String {
    if frame.is_guest() { field(&frame.to_string()) } else { field(frame.name()) }
}

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    // Numbered in alphabetical order, so that stacks sort and merge as numbers.
    let of_frames: Vec<String> = recording.frames.iter().map(frame_field).collect();
    let by_thread = recording.presentation.by_thread == Some(true);
    let thread_field = |sample: &Sample| sample.thread.as_deref().filter(|_| by_thread).map(field);
    let mut fields: Vec<String> = recording.samples.iter().filter_map(thread_field).collect();
    fields.extend(of_frames.iter().cloned().chain([NO_FRAMES.to_owned()]));
    fields.sort_unstable();
    fields.dedup();
    let number = |field: &str| fields.partition_point(|other| other.as_str() < field) as u32;
    let numbers: Vec<u32> = of_frames.iter().map(|field| number(field)).collect();

    let line = |(sample, frames): (&Sample, Vec<FrameId>)| {
        let mut line: Vec<u32> =
            thread_field(sample).map(|thread| number(&thread)).into_iter().collect();
        line.extend(frames.iter().rev().map(|&id| numbers[id as usize]));
        line.extend(frames.is_empty().then(|| number(NO_FRAMES)));
        (line, sample.values.get(recording.metric()))
    };
    let selector = Selector::new(recording);
    let mut lines: Vec<_> =
        selector.exported().map(line).filter(|&(_, weight)| weight > 0).collect();
    lines.sort_unstable();
    lines.chunk_by(|a, b| a.0 == b.0).try_for_each(|same| {
        let stack: Vec<&str> =
            same[0].0.iter().map(|&number| fields[number as usize].as_str()).collect();
        writeln!(
            out,
            "{} {}",
            stack.join(";"),
            same.iter().map(|line| line.1).fold(0, u64::saturating_add)
        )
    })
}

const NO_FRAMES: &str = "[no frames shown]";

/// Reads the output of any tool. Weights may have decimals, and are then rounded.
pub(super) fn read(text: &str, name: &str) -> Result<Recording, String> {
    let (mut names, mut samples) = (Numbering::new(), Vec::new());
    let lines = (1u64..).zip(text.lines().map(str::trim));
    for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
        let weighted = line.rsplit_once([' ', '\t']).and_then(|(stack, weight)| {
            let rounded = || {
                weight
                    .parse::<f64>()
                    .ok()
                    .filter(|w| (0.0..1e19).contains(w))
                    .map(|w| w.round() as u64)
            };
            Some((stack, weight.parse().ok().or_else(rounded)?))
        });
        let Some((stack, weight)) = weighted else {
            return Err(format!(
                "line {number} is no folded stack, such as `main;parse 12`, and the file is no saved profile"
            ));
        };
        let frames = stack
            .rsplit(';')
            .map(str::trim)
            .filter(|frame| !frame.is_empty())
            .take(DEEPEST_STACK + 1);
        let stack: Vec<_> = frames.map(|frame| names.index(frame) as FrameId).collect();
        if stack.len() > DEEPEST_STACK {
            return Err(format!("line {number} has more frames than the limit of {DEEPEST_STACK}"));
        }
        samples.push(Sample {
            stack,
            thread: None,
            values: [(Metric::Samples, weight)].into_iter().collect(),
        });
    }
    if samples.is_empty() {
        return Err("it is empty".to_owned());
    }
    let frame = |name: &&str| {
        let is_library = name.contains("::") && path::is_library(&path::plain(name));
        let origin = if is_library { Origin::Library } else { Origin::Program };
        StackTraceEntry::from_data(FrameData {
            name: name.to_string(),
            origin,
            ..FrameData::default()
        })
    };
    let facts = Facts { kind: Kind::Folded, name: name.to_owned(), ..Facts::default() };
    Ok(Recording {
        facts,
        frames: names.0.iter().map(frame).collect(),
        samples,
        ..Recording::default()
    })
}
