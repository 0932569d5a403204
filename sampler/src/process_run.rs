//! The samplers of the process-wide run.

use stackspy_model::Recording;
use stackspy_process::ProcessLock;
use stackspy_report::{Profile, ProfileContents};
use stackspy_run::{Instrument, Report, Role, environment, stderr};

use crate::builder::CpuSamplerBuilder;
use crate::plan::Clock;
use crate::sampler::CpuSampler;
use crate::sampling::{self, Detail};

/// The run's samplers. A forked child finds none, and so never reports what is its parent's.
static SAMPLERS: ProcessLock<&'static [(Clock, CpuSampler)]> = ProcessLock::new();

fn samplers() -> &'static [(Clock, CpuSampler)] {
    *SAMPLERS.lock()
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
                Err(cause) => stderr::warn(cause),
            }
        }
        *SAMPLERS.lock() = samplers.leak();
    }

    fn after_fork(&self) {
        if Clock::named_in(environment().process_modes()).next().is_some() {
            sampling::wait_for_work_in_child();
        }
    }

    fn snapshot(&self) -> Vec<Report> {
        reports(Detail::Bounded)
    }

    fn sums(&self) -> Vec<Report> {
        reports(Detail::Sums)
    }

    fn finish(&self) -> Vec<Report> {
        reports(Detail::Whole)
    }

    fn set_paused(&self, is_paused: bool) {
        // The wall sampler comes first, or it would record the wait for the other.
        samplers().iter().rev().for_each(|(_, sampler)| sampler.set_collecting(!is_paused));
    }
}

fn reports(detail: Detail) -> Vec<Report> {
    let profiles = samplers().iter().map(|(_, sampler)| sampler.snapshot_in(detail));
    profiles.map(|profile| Recording::from_profile(profile).into()).collect()
}
