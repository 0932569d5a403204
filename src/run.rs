//! The process-wide run that `STACKSPY` asks for: it starts before `main` and reports at exit.

use stackspy_alloc_spy::__private::{at_exit, finish_process_run, start_process_run};
use stackspy_probe::{CpuTracer, Engine};
use stackspy_process::{ProcessLock, lifecycle, os};
use stackspy_report::internals::FilterInternals;
use stackspy_report::model::Recording;
use stackspy_report::settings::environment::Mode;
use stackspy_report::settings::startup::environment;
use stackspy_report::{Format, Tag, delivery};
use stackspy_sampler::{Clock, CpuSampler, sample_process};

/// The samplers. `None` in a forked child, which therefore never reports what is its parent's.
static RUN: ProcessLock<Option<Vec<CpuSampler>>> = ProcessLock::new();

stackspy_process::before_main!(start);

extern "C" fn start() {
    stackspy_sampler::prepare_process();
    // First, so that at exit it comes after `finish`.
    start_process_run();
    lifecycle::at_start(|| {
        let environment = environment();
        if environment.modes.is_empty() || environment.scopes.is_some() {
            return;
        }
        let clocks = [(Mode::Cpu, Clock::Cpu), (Mode::Wall, Clock::Wall)];
        let clocks = clocks.into_iter().filter(|&(mode, _)| environment.has(mode));
        let samplers = clocks.map(|(_, clock)| sample_process(clock)).collect();
        if environment.has(Mode::Trace) {
            start_tracer();
        }
        if environment.has(Mode::Compile) {
            // Its log counts time from here.
            Engine::global();
        }
        *RUN.lock() = Some(samplers);
        os::at_exit(finish);
    });
}

extern "C" fn finish() {
    if !RUN.peek(Option::is_some).unwrap_or(false) {
        return;
    }
    let report = || {
        let Some(samplers) = RUN.lock().take() else { return };
        // First, so that no sampler sees the reports being made.
        samplers.iter().for_each(|sampler| sampler.set_collecting(false));
        finish_process_run();
        drop(samplers);
        if environment().has(Mode::Trace) {
            delivery::deliver(Recording::of(&CpuTracer::find(Engine::global()).profile()));
        }
        if environment().has(Mode::Compile) {
            deliver_compilation_log();
        }
    };
    // SAFETY: The samplers' threads own what they are sent.
    unsafe { at_exit(report) };
}

fn start_tracer() {
    let mut filter = environment().presentation.filter.clone();
    let wants_lines =
        environment().outputs.iter().any(|path| Format::of(path) == Some(Format::Lcov));
    if wants_lines && !filter.has_tags() {
        filter = filter.tag(Tag::ROOT).tag(Tag::STATEMENT);
    }
    let tracer = CpuTracer::find(Engine::global());
    // It is collecting only if an earlier constructor has set it up, and then that one decides.
    let _ = tracer.set_filter(filter);
    tracer.set_collecting(true);
}

fn deliver_compilation_log() {
    let log = Engine::global().compilations().log().to_string();
    if !delivery::write_outputs(
        "compile",
        None,
        |format| format == Format::Text,
        |_, out| out.write_all(log.as_bytes()),
    ) {
        delivery::print(&log);
    }
}
