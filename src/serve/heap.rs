//! The heap that requests get: the run's, or else a sampled one of the server's own.

use std::sync::Arc;

use stackspy_model::Recording;
use stackspy_process::{ProcessLock, process_title};
use stackspy_report::ProfileContents;
use stackspy_run::serve::{Response, refusal};
use stackspy_run::{Mode, Role, environment, recordings_of};

use crate::{AllocSpy, NotInstalled, SharedAllocSpy, process};

/// Go's interval.
const SAMPLE_BYTES: u64 = 512 << 10;
const HOW_TO_RECORD_ALL: &str = "For the heap since the program began, start it with \
    STACKSPY=live STACKSPY_SAMPLE_EVERY=512KiB.";

#[derive(Clone)]
struct SampledHeap {
    spy: Arc<SharedAllocSpy>,
    /// Whether a request started the recording, and not the process's start.
    is_late: bool,
}

static SAMPLED: ProcessLock<Option<SampledHeap>> = ProcessLock::new();

fn is_recorded_by_run() -> bool {
    environment().process_modes().contains(&Mode::Live)
}

fn start(is_late: bool) -> Result<SampledHeap, NotInstalled> {
    let every = environment().sample_every.unwrap_or(SAMPLE_BYTES);
    let builder = AllocSpy::builder().name(&process_title()).live(true).sample_every(every);
    Ok(SampledHeap { spy: Arc::new(builder.start_shared()?), is_late })
}

/// Starts recording now, so that the first request finds all that is alive.
pub(super) fn prepare() {
    if !is_recorded_by_run() {
        // If this fails, a request for the heap gets the cause.
        *SAMPLED.lock() = start(false).ok();
    }
}

pub(super) fn recording() -> Result<Recording, Response> {
    if is_recorded_by_run()
        && let Some(recording) = recordings_of(Role::Allocations).pop()
    {
        if recording.timeline.is_some() {
            return Ok(recording);
        }
        // This starts the time axis, which the second recording then has.
        drop(process::allocations());
        return Ok(recordings_of(Role::Allocations).pop().unwrap_or(recording));
    }
    let known = SAMPLED.lock().clone();
    let Some(SampledHeap { spy, is_late }) = known else {
        *SAMPLED.lock() = Some(start(true).map_err(|cause| refusal(500, cause))?);
        let cause = "nothing has recorded the heap so far. Sampling starts now, and the next request \
                     gets what is allocated from now on.";
        return Err(refusal(503, format_args!("{cause} {HOW_TO_RECORD_ALL}")));
    };
    let report = spy.snapshot().ok_or_else(|| refusal(503, "the program is ending"))?;
    let mut recording = Recording::of(report.profile()).clone();
    if is_late {
        let note = "this heap lacks all that was allocated before the first request for it.";
        recording.facts.notes.push(format!("{note} {HOW_TO_RECORD_ALL}"));
    }
    Ok(recording)
}
