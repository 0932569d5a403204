//! The process-wide run that `STACKSPY` asks for: it starts before `main` and reports at exit.

use std::panic::{AssertUnwindSafe, catch_unwind};

use stackspy_alloc_spy::ProcessAllocations;
use stackspy_probe::{CpuTracer, Engine};
use stackspy_process::gate::{self, Gate};
use stackspy_process::{ProcessLock, os};
use stackspy_report::settings::environment::Instrument;
use stackspy_report::settings::startup::environment;
use stackspy_report::{Format, Tag, delivery};
use stackspy_sampler::{Clock, CpuSampler};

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
            if !environment.instruments.is_empty() && environment.scopes.is_none() {
                let clocks = [(Instrument::Cpu, Clock::Cpu), (Instrument::Wall, Clock::Wall)];
                let clocks =
                    clocks.into_iter().filter(|&(instrument, _)| environment.has(instrument));
                let sampler = |(_, clock)| CpuSampler::builder().clock(clock).open_for_process();
                let run = Run {
                    allocations: ProcessAllocations::start(),
                    samplers: clocks.map(sampler).collect(),
                };
                if environment.has(Instrument::Trace) {
                    start_tracer();
                }
                if environment.has(Instrument::Compile) {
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
            if environment().has(Instrument::Trace) {
                delivery::deliver(CpuTracer::find(Engine::global()).profile().recording());
            }
            if environment().has(Instrument::Compile) {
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
