//! Recordings for tests, made from the names of their frames.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    Facts, FrameData, FrameTable, Kind, Metric, Origin, Recording, Sample, SourceSection,
    StackTraceEntry, path,
};

/// The crate `app` is the user's. In a name, `~` stands for a space, and `@` leads to a line.
fn frame(word: &str) -> StackTraceEntry {
    let word = word.replace('~', " ");
    let (name, line) = word.split_once('@').unwrap_or((&word, "7"));
    let (origin, file) = match name.split("::").next().unwrap() {
        "app" => (Origin::Program, "src/main.rs".to_owned()),
        root @ ("tokio" | "json" | "smol" | "mio" | "async_task") => {
            (Origin::Program, format!("/c/registry/src/i/{root}-1.0.0/src/lib.rs"))
        }
        root if path::is_library(name) => {
            (Origin::Library, format!("/rustc/1/library/{root}/src/lib.rs"))
        }
        _ => (Origin::Library, "/rustc/1/library/core/src/num/mod.rs".to_owned()),
    };
    StackTraceEntry::from_data(FrameData {
        name: name.into(),
        origin,
        section: Some(SourceSection::new(file, line.parse().unwrap())),
        inlined: Some(false),
        ..FrameData::default()
    })
}

/// Each stack has its frames outermost first, and a count. It weighs a million times that.
pub(crate) fn recording_of<'a>(
    kind: Kind,
    stacks: impl IntoIterator<Item = (&'a str, u64)>,
) -> Recording {
    let mut frames = FrameTable::default();
    let sample = |(stack, count): (&str, u64)| Sample {
        stack: stack.split_whitespace().rev().map(|name| frames.intern(&frame(name))).collect(),
        values: [(kind.main_metric(), count * 1_000_000), (Metric::Allocations, count)]
            .into_iter()
            .collect(),
        ..Sample::default()
    };
    let samples = stacks.into_iter().map(sample).collect();
    let facts = Facts { kind, name: "app".into(), ..Facts::default() };
    let mut recording =
        Recording { facts, frames: frames.into_frames(), samples, ..Recording::default() };
    recording.presentation.width = Some(100);
    recording
}
