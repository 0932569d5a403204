//! The process-wide run that `STACKSPY` asks for: it starts before `main` and reports at the end.

mod report;
#[cfg(target_os = "linux")]
mod reporter;
#[cfg(not(target_os = "linux"))]
mod reporter {
    pub(super) fn start() {
        stackspy_report::delivery::warn("STACKSPY_EVERY and STACKSPY_SIGNAL work only on Linux");
    }

    pub(super) fn stop() {}
}

use std::sync::OnceLock;

use stackspy_alloc_spy::__private::process_run;
use stackspy_probe::{CpuTracer, Engine};
use stackspy_process::{Generation, end, lifecycle};
use stackspy_report::model::Recording;
use stackspy_report::settings::environment::Mode;
use stackspy_report::settings::startup::environment;
use stackspy_report::{Profile, delivery};
use stackspy_sampler::{Clock, CpuSampler, sample_process};

use self::report::Report;

struct Run {
    samplers: Vec<(Clock, CpuSampler)>,
    generation: Generation,
}

static RUN: OnceLock<Run> = OnceLock::new();

stackspy_process::before_main!(start);

extern "C" fn start() {
    stackspy_sampler::prepare_process();
    // First, so that our report takes the place of that one's.
    process_run::start_for_all_modes();
    lifecycle::at_start(|| {
        let environment = environment();
        let has_run = !environment.modes.is_empty() && environment.scopes.is_none();
        if has_run {
            start_instruments();
            // SAFETY: The threads of the samplers and the reporter own what they are sent.
            unsafe { end::report_at_end(finish) };
            end::catch_fatal_signals();
        }
        match (environment.writes_while_running(), has_run) {
            (true, true) => reporter::start(),
            (true, false) if !environment.modes.is_empty() => delivery::warn(
                "STACKSPY_EVERY and STACKSPY_SIGNAL write the whole process, which STACKSPY_SCOPE \
                 switches off",
            ),
            _ => {}
        }
        if let Some(address) = environment.serve_at {
            #[cfg(feature = "serve")]
            crate::serve::start(address);
            #[cfg(not(feature = "serve"))]
            delivery::warn(format_args!(
                "cannot serve {address} without stackspy's feature `serve`"
            ));
        }
    });
}

fn start_instruments() {
    let environment = environment();
    let clocks = [(Mode::Cpu, Clock::Cpu), (Mode::Wall, Clock::Wall)];
    let clocks = clocks.into_iter().filter(|&(mode, _)| environment.has(mode));
    let start = |clock| Some((clock, sample_process(clock).map_err(delivery::warn).ok()?));
    let samplers = clocks.filter_map(|(_, clock)| start(clock)).collect();
    RUN.get_or_init(|| Run { samplers, generation: Generation::current() });
    if environment.has(Mode::Trace) {
        start_tracer();
    }
    if environment.has(Mode::Compile) {
        // Its log counts time from here.
        Engine::global();
    }
}

fn start_tracer() {
    let tracer = CpuTracer::find(Engine::global());
    // It is collecting only if an earlier constructor has set it up, and then that one decides.
    let _ = tracer.set_filter(stackspy_probe::filter_of_environment());
    tracer.set_collecting(true);
}

/// None in a forked child, which therefore never reports what is its parent's.
fn samplers() -> &'static [(Clock, CpuSampler)] {
    RUN.get().filter(|run| run.generation.is_current()).map_or(&[], |run| &run.samplers)
}

/// What the run's sampler of this clock has recorded so far.
pub(crate) fn profile(clock: Clock) -> Option<Profile> {
    samplers().iter().find(|(its, _)| *its == clock).map(|(_, sampler)| sampler.snapshot())
}

/// Refuses a report while the program runs if its memory might be refused, which would abort.
#[cfg(target_os = "linux")]
pub(crate) fn check_room_for_report() -> Result<(), &'static str> {
    match stackspy_process::os::address_space_left() {
        Some(bytes) if bytes < 256 << 20 => {
            Err("no report for now: `ulimit -v` leaves less than 256 MiB of address space")
        }
        _ => Ok(()),
    }
}

/// The allocations and the samples so far. Each knows what the others measured for its labels.
pub(crate) fn recordings(allocations: Option<Recording>) -> Vec<Recording> {
    let samples = samplers().iter().map(|(_, sampler)| Recording::from_profile(sampler.snapshot()));
    let mut recordings: Vec<Recording> = allocations.into_iter().chain(samples).collect();
    for second in 1..recordings.len() {
        let (earlier, later) = recordings.split_at_mut(second);
        for first in earlier {
            first.add_label_totals_of(&later[0]);
            later[0].add_label_totals_of(first);
        }
    }
    recordings
}

fn finish() {
    process_run::begin_last_report();
    // First, so that no sampler sees the reports being made.
    samplers().iter().for_each(|(_, sampler)| sampler.set_collecting(false));
    reporter::stop();
    let with_stacks = recordings(process_run::finish()).into_iter().map(Report::of);
    for report in with_stacks.chain(Report::of_engine()) {
        let saved = report.save();
        saved.messages.iter().for_each(delivery::warn);
        if !saved.is_written {
            report.print();
        }
    }
}
