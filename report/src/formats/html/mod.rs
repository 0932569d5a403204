//! One page with a flame graph and a table. It holds its data and fetches nothing.

use std::io::{self, Write};

use serde::Serialize;

use super::numbering::Numbering;
use crate::internals::{EntryInternals, MetricInternals};
use crate::model::metric::Unit;
use crate::model::{FrameId, Kind, Recording, Sample};
use crate::text::{self, escape};
use crate::views::rows;
use crate::views::selector::Selector;
use crate::{Metric, Origin};

#[derive(Serialize)]
struct Data {
    title: String,
    summary: Vec<String>,
    /// The title and unit of each. The first is shown first.
    metrics: Vec<(&'static str, Unit)>,
    threads: Vec<String>,
    /// Name, place and origin.
    functions: Vec<(String, String, Origin)>,
    /// The function's index, and the tier.
    frames: Vec<(usize, Option<u8>)>,
    /// For each stack, outermost frame first: how many frames it shares with the one before, how
    /// many more it has, its thread, a value for each metric, and those further frames.
    stacks: Vec<u64>,
}

fn metrics(recording: &Recording) -> Vec<Metric> {
    use Metric::*;
    let mut metrics = vec![recording.metric()];
    let others: &[Metric] = match recording.facts.kind {
        Kind::Alloc => &[Bytes, Allocations],
        Kind::Live => &[Bytes, Allocations, PeakBytes, LiveBytes, LiveBlocks, Temporary],
        Kind::Cpu | Kind::Wall => &[Nanoseconds, Samples],
        Kind::Trace | Kind::Folded => &[],
    };
    metrics.extend(others.iter().filter(|&&metric| metric != recording.metric()));
    metrics
}

fn data(recording: &Recording) -> Data {
    let (mut functions, mut frames, mut threads) =
        (Numbering::new(), Numbering::new(), Numbering::new());
    let frame = |(&function, entry): (&FrameId, &crate::StackTraceEntry)| {
        frames.index((functions.index(function), entry.tier())) as u32
    };
    let ids: Vec<u32> =
        rows::functions(recording).iter().zip(&recording.frames).map(frame).collect();
    let renumber = |(sample, stack): (_, Vec<FrameId>)| {
        (stack.iter().rev().map(|&id| ids[id as usize]).collect(), sample)
    };
    let selector = Selector::new(recording);
    let mut sorted: Vec<(Vec<u32>, &Sample)> = selector.exported().map(renumber).collect();
    sorted.sort_unstable_by(|a, b| a.0.cmp(&b.0));

    let (metrics, mut stacks, mut previous) = (metrics(recording), Vec::new(), &[][..]);
    for (stack, sample) in &sorted {
        let shared = stack.iter().zip(previous).take_while(|(a, b)| a == b).count();
        let thread = threads.index(sample.thread.as_deref().unwrap_or_default());
        stacks.extend([shared, stack.len() - shared, thread].map(|number| number as u64));
        stacks.extend(metrics.iter().map(|&metric| sample.values.get(metric)));
        stacks.extend(stack[shared..].iter().map(|&frame| u64::from(frame)));
        previous = stack;
    }
    let function = |&id: &FrameId| {
        let frame = recording.frame(id);
        (escape(frame.name()), text::function_place(frame), frame.data().origin)
    };
    let facts = &recording.facts;
    let summary = text::summary(facts, &recording.totals())
        .into_iter()
        .chain(facts.notes.iter().map(|note| format!("Note: {note}")));
    Data {
        title: escape(&facts.title()),
        summary: summary.map(|line| escape(&line)).collect(),
        metrics: metrics.iter().map(|metric| (metric.title(), metric.unit())).collect(),
        threads: threads.0.into_iter().map(escape).collect(),
        functions: functions.0.iter().map(function).collect(),
        frames: frames.0,
        stacks,
    }
}

pub(super) fn write(recording: &Recording, out: &mut dyn Write) -> io::Result<()> {
    // Without `<`, no name can end the script element or open a comment in it.
    let data = serde_json::to_string(&data(recording))?.replace('<', "\\u003c");
    let style = include_str!("style.css");
    let script =
        [include_str!("model.js"), include_str!("flame.js"), include_str!("page.js")].concat();
    write!(out, include_str!("page.html"), style = style, data = data, script = script)
}
