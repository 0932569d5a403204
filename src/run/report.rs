//! One of the reports of the process-wide run.

use stackspy_probe::{CpuTracer, Engine};
use stackspy_report::Format;
use stackspy_report::delivery::{self, Saved};
use stackspy_report::model::Recording;
use stackspy_report::settings::environment::Mode;
use stackspy_report::settings::startup::environment;

pub(super) enum Report {
    Profile(Box<Recording>),
    CompilationLog(String),
}

impl Report {
    pub(super) fn of(recording: Recording) -> Self {
        Self::Profile(Box::new(recording))
    }

    /// The trace and the log of compilations, if they are asked for. Each is made when it is taken.
    pub(super) fn of_engine() -> impl Iterator<Item = Self> {
        let trace =
            || Self::of(Recording::from_profile(CpuTracer::find(Engine::global()).profile()));
        let log = || Self::CompilationLog(Engine::global().compilations().log().to_string());
        let makers: [(Mode, fn() -> Self); 2] = [(Mode::Trace, trace), (Mode::Compile, log)];
        makers.into_iter().filter(|&(mode, _)| environment().has(mode)).map(|(_, make)| make())
    }

    pub(super) fn save(&self) -> Saved {
        match self {
            Self::Profile(recording) => delivery::save(recording),
            Self::CompilationLog(log) => delivery::save_outputs(
                "compile",
                None,
                |format| format == Format::Text,
                |_, out| out.write_all(log.as_bytes()),
            ),
        }
    }

    pub(super) fn print(&self) {
        match self {
            Self::Profile(recording) => delivery::print_report(recording),
            Self::CompilationLog(log) => delivery::print(log),
        }
    }
}
