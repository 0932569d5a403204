//! Writes folded stacks: one line for each, outermost frame first, then a space and the weight.

use std::fmt::Display;
use std::io::{self, Write};

use stackspy_model::{FrameId, Metric, Recording, Sample, SaturatingSum, StackTraceEntry};

use crate::text::escape;
use crate::views::selector::Selector;

/// A name as one field of a line. The format has no quoting. So the separator becomes its
/// full-width twin, and a space before a final number, which readers would take for a second
/// weight, becomes a no-break one.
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
    match recording.metric() {
        Metric::Millionths => write_with(recording, out, |weight| weight as f64 / 1e6),
        _ => write_with(recording, out, |weight| weight),
    }
}

pub(super) fn write_with<T: Display>(
    recording: &Recording,
    out: &mut dyn Write,
    number_of: fn(u64) -> T,
) -> io::Result<()> {
    // The names are numbered in alphabetical order, so that stacks sort and merge as numbers.
    let of_frames: Vec<String> = recording.frames.iter().map(frame_field).collect();
    let by_thread = recording.presentation.by_thread == Some(true);
    let roots = |sample: &Sample| {
        let thread = sample.thread.as_deref().filter(|_| by_thread).map(field);
        let label =
            recording.presentation.by_label.as_ref().and_then(|key| {
                sample.labels.get(key).map(|value| field(&format!("{key}={value}")))
            });
        label.into_iter().chain(thread)
    };
    let mut fields: Vec<String> = recording.samples.iter().flat_map(roots).collect();
    fields.extend(of_frames.iter().cloned().chain([NO_FRAMES.to_owned()]));
    fields.sort_unstable();
    fields.dedup();
    let number = |field: &str| fields.partition_point(|other| other.as_str() < field) as u32;
    let numbers: Vec<u32> = of_frames.iter().map(|field| number(field)).collect();

    let metric = recording.metric();
    let line = |(sample, frames): (&Sample, Vec<FrameId>)| {
        let mut line: Vec<u32> = roots(sample).map(|root| number(&root)).collect();
        line.extend(frames.iter().rev().map(|&id| numbers[id as usize]));
        line.extend(frames.is_empty().then(|| number(NO_FRAMES)));
        (line, sample.values.get(metric))
    };
    let selector = Selector::new(recording);
    let mut lines: Vec<_> =
        selector.exported().map(line).filter(|&(_, weight)| weight > 0).collect();
    lines.sort_unstable();
    lines.chunk_by(|a, b| a.0 == b.0).try_for_each(|same| {
        let stack: Vec<&str> =
            same[0].0.iter().map(|&number| fields[number as usize].as_str()).collect();
        let weight = same.iter().map(|line| line.1).saturating_sum();
        writeln!(out, "{} {}", stack.join(";"), number_of(weight))
    })
}

const NO_FRAMES: &str = "[no frames shown]";
