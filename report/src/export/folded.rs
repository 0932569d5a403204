//! Folded stacks: one line for each, outermost frame first, then a space and the weight.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::StackTraceEntry;
use crate::model::Recording;
use crate::selection::Selector;
use crate::text::escape;

/// The format has no quoting, so the separator becomes its full-width twin.
fn field(text: &str) -> String {
    escape(text).replace(';', "；")
}

fn frame_field(frame: &StackTraceEntry) -> String {
    if frame.is_guest() { field(&frame.to_string()) } else { field(frame.name()) }
}

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    let selector = Selector::new(recording);
    let fields: Vec<String> = recording.frames.iter().map(frame_field).collect();
    let by_thread = recording.presentation.by_thread == Some(true);
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    for sample in &recording.samples {
        let thread = sample.thread.as_deref().filter(|_| by_thread).map(field);
        let frames = selector.exported(&sample.stack);
        let frames = frames.iter().rev().map(|&id| fields[id as usize].as_str());
        let mut parts: Vec<&str> = thread.as_deref().into_iter().chain(frames).collect();
        if parts.is_empty() {
            parts.push("[no frames]");
        }
        let weight = lines.entry(parts.join(";")).or_default();
        *weight = weight.saturating_add(sample.values.get(recording.facts.kind.main_metric()));
    }
    let mut weighted = lines.iter().filter(|&(_, &weight)| weight > 0);
    weighted.try_for_each(|(stack, weight)| writeln!(out, "{stack} {weight}"))
}
