//! Turns a tracer's counts into a recording.

use stackspy_model::{Build, Extent, Facts, FrameTable, Kind, Recording, SourceFilter};
use stackspy_run::environment;

use super::payload::{self, Payload};
use crate::Engine;

/// The counts as a recording. Without the name of a scope, it is named after the process.
pub(super) fn recording(engine: &Engine, scope: Option<&str>, payloads: &[Payload]) -> Recording {
    let mut frames = FrameTable::default();
    let samples = payloads.iter().flat_map(|one| payload::samples(one, &mut frames)).collect();
    let facts = Facts {
        kind: Kind::Trace,
        name: scope.map_or_else(stackspy_process::process_title, str::to_owned),
        extent: if scope.is_some() { Extent::AllThreads } else { Extent::Process },
        build: Some(Build::CURRENT),
        notes: engine.0.state().notes.clone(),
        ..Facts::default()
    };
    // The tracer's own filter has been applied already.
    let mut presentation = environment().presentation.clone();
    presentation.filter = SourceFilter::new();
    let frames = frames.into_frames();
    Recording { facts, frames, samples, presentation, ..Recording::default() }
}
