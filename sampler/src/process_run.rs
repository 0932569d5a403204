//! The samplers of the process-wide run.

use std::sync::OnceLock;

use stackspy_model::Recording;
use stackspy_process::Generation;
use stackspy_report::{Profile, ProfileContents};
use stackspy_run::{Instrument, Report, Role, delivery, environment};

use crate::builder::CpuSamplerBuilder;
use crate::plan::Clock;
use crate::sampler::CpuSampler;
use crate::sampling;

struct Started {
    samplers: Vec<(Clock, CpuSampler)>,
    generation: Generation,
}

static STARTED: OnceLock<Started> = OnceLock::new();

/// The run's samplers. There are none in a forked child, which therefore never reports what is its
/// parent's.
fn samplers() -> &'static [(Clock, CpuSampler)] {
    STARTED.get().filter(|run| run.generation.is_current()).map_or(&[], |run| &run.samplers)
}

/// What the process-wide sampler of this clock has recorded so far.
pub fn process_profile(clock: Clock) -> Option<Profile> {
    samplers().iter().find(|(its, _)| *its == clock).map(|(_, sampler)| sampler.snapshot())
}

struct ProcessSamplers;

stackspy_run::register!(ProcessSamplers);

impl Instrument for ProcessSamplers {
    fn role(&self) -> Role {
        Role::Sampler
    }

    fn prepare(&self) {
        sampling::prepare_process();
    }

    fn start(&self) {
        let mut samplers = Vec::new();
        for clock in Clock::named_in(environment().process_modes()) {
            match CpuSamplerBuilder::for_process(clock).start() {
                Ok(sampler) => samplers.push((clock, sampler)),
                Err(cause) => delivery::warn(cause),
            }
        }
        if !samplers.is_empty() {
            STARTED.get_or_init(|| Started { samplers, generation: Generation::current() });
        }
    }

    fn snapshot(&self) -> Vec<Report> {
        let profiles = samplers().iter().map(|(_, sampler)| sampler.snapshot());
        profiles.map(|profile| Recording::from_profile(profile).into()).collect()
    }

    fn stop(&self) {
        samplers().iter().for_each(|(_, sampler)| sampler.set_collecting(false));
    }
}
