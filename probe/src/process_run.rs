//! The tracer and the compilation log of the process-wide run.

use stackspy_model::Recording;
use stackspy_process::is_forked_child;
use stackspy_report::ProfileContents;
use stackspy_run::{Instrument, Mode, Report, Role, environment};

use crate::tracer::filter_of_environment;
use crate::{CpuTracer, Engine};

struct ProcessProbes;

stackspy_run::register!(ProcessProbes);

fn is_asked_for(mode: Mode) -> bool {
    environment().process_modes().contains(&mode)
}

impl Instrument for ProcessProbes {
    fn role(&self) -> Role {
        Role::Probes
    }

    fn start(&self) {
        // A child inherits the tracer and the log as they are.
        if is_forked_child() {
            return;
        }
        if is_asked_for(Mode::Trace) {
            let tracer = CpuTracer::find(Engine::global());
            // This fails if a constructor of the host's has started the tracer, which then decides.
            let _ = tracer.set_filter(filter_of_environment());
            tracer.set_collecting(true);
        }
        if is_asked_for(Mode::Compile) {
            // The engine's log counts time from here.
            Engine::global();
        }
    }

    fn snapshot(&self) -> Vec<Report> {
        let mut reports = Vec::new();
        if is_asked_for(Mode::Trace) {
            let profile = CpuTracer::find(Engine::global()).profile();
            let mut recording = Recording::from_profile(profile);
            if is_forked_child() {
                let note = "these counts include the parent process's, up to the fork.";
                recording.facts.notes.push(note.to_owned());
            }
            reports.push(recording.into());
        }
        if is_asked_for(Mode::Compile) {
            let text = Box::new(Engine::global().compilations().log());
            reports.push(Report::Log { kind: "compile", text });
        }
        reports
    }
}
