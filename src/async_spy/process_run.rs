//! The profiler of wrapped futures in the process-wide run.

use stackspy_model::{Extent, Recording};
use stackspy_process::ProcessLock;
use stackspy_report::{Profile, ProfileContents};
use stackspy_run::{Instrument, Mode, Report, Role, environment};

use super::AsyncSpy;

/// The run's profiler. A forked child finds none, and so never reports what is its parent's.
static SPY: ProcessLock<Option<&'static AsyncSpy>> = ProcessLock::new();

fn spy() -> Option<&'static AsyncSpy> {
    *SPY.lock()
}

/// What the process-wide profiler has recorded so far.
pub(crate) fn profile() -> Option<Profile> {
    spy().map(AsyncSpy::snapshot)
}

struct ProcessFutures;

stackspy_run::register!(ProcessFutures);

impl Instrument for ProcessFutures {
    fn role(&self) -> Role {
        Role::Futures
    }

    fn start(&self) {
        if environment().process_modes().contains(&Mode::Async) {
            let spy = AsyncSpy::builder().start_over(Extent::Process);
            *SPY.lock() = Some(Box::leak(Box::new(spy)));
        }
    }

    fn snapshot(&self) -> Vec<Report> {
        Vec::from_iter(profile().map(|profile| Recording::from_profile(profile).into()))
    }

    fn set_paused(&self, is_paused: bool) {
        if let Some(recorder) = spy().and_then(|spy| spy.recorder.as_ref()) {
            recorder.set_timing_polls(!is_paused);
        }
    }
}
