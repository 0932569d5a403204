//! The process-wide run that `STACKSPY` asks for: it starts before `main` and reports at exit.

use std::panic::{AssertUnwindSafe, catch_unwind};

use stackspy_alloc_spy::ProcessAllocations;
use stackspy_probe::{CpuTracer, Engine};
use stackspy_process::gate::{self, Gate};
use stackspy_process::{ProcessLock, os};
use stackspy_report::internals::FilterInternals;
use stackspy_report::model::Recording;
use stackspy_report::settings::environment::Mode;
use stackspy_report::settings::startup::environment;
use stackspy_report::{Format, Tag, delivery};
use stackspy_sampler::{Clock, CpuSampler, sample_process};

struct Run {
    allocations: Option<ProcessAllocations>,
    samplers: Vec<CpuSampler>,
}

/// Empty in a forked child, which therefore never reports what is its parent's.
static RUN: ProcessLock<Option<Run>> = ProcessLock::new();

stackspy_process::before_main!(start);

extern "C" fn start() {
    if os::has_our_variables() {
        guarded(|| {
            let environment = environment();
            if !environment.modes.is_empty() && environment.scopes.is_none() {
                let clocks = [(Mode::Cpu, Clock::Cpu), (Mode::Wall, Clock::Wall)];
                let clocks = clocks.into_iter().filter(|&(mode, _)| environment.has(mode));
                let sampler = |(_, clock)| sample_process(clock);
                let run = Run {
                    allocations: ProcessAllocations::start(),
                    samplers: clocks.map(sampler).collect(),
                };
                if environment.has(Mode::Trace) {
                    start_tracer();
                }
                if environment.has(Mode::Compile) {
                    // Its log counts time from here.
                    Engine::global();
                }
                *RUN.lock() = Some(run);
                os::at_exit(finish);
            }
        });
    }
}

extern "C" fn finish() {
    // A signal handler that calls `exit` may have interrupted the hook while it held a lock.
    if gate::current() != Gate::Busy {
        guarded(|| {
            let Some(run) = RUN.lock().take() else { return };
            // First, so that no sampler sees the reports being made.
            run.samplers.iter().for_each(|sampler| sampler.set_collecting(false));
            run.allocations.into_iter().for_each(ProcessAllocations::finish);
            drop(run.samplers);
            if environment().has(Mode::Trace) {
                delivery::deliver(Recording::of(&CpuTracer::find(Engine::global()).profile()));
            }
            if environment().has(Mode::Compile) {
                deliver_compilation_log();
            }
        });
    }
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

/// A panic here would abort the program and change its exit status.
fn guarded(work: impl FnOnce()) {
    let _paused = gate::pause();
    let _ = catch_unwind(AssertUnwindSafe(work));
}
