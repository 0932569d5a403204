//! Gives requests the profiles of this process.

use std::time::Duration;

use stackspy_model::{Kind, Recording};
use stackspy_report::ProfileContents;
use stackspy_run::serve::{Response, RunningSampler, Source, refusal};
use stackspy_run::{Role, add_label_totals, recordings_of};

use super::heap;
use crate::CpuSampler;

pub(super) struct Instruments;

impl Source for Instruments {
    fn heap(&self) -> Result<Recording, Response> {
        heap::recording()
    }

    fn recording(&self, kind: Kind) -> Result<Recording, Response> {
        let role = match kind {
            Kind::Trace => Role::Probes,
            Kind::Async => Role::Futures,
            Kind::Cpu | Kind::Wall => Role::Sampler,
            _ => Role::Allocations,
        };
        let mut recordings =
            if kind == Kind::Live { vec![heap::recording()?] } else { recordings_of(role) };
        if role != Role::Probes {
            add_label_totals(&mut recordings, role);
        }
        let absent = || refusal(404, format_args!("STACKSPY does not name {}", kind.name()));
        recordings.into_iter().find(|recording| recording.facts.kind == kind).ok_or_else(absent)
    }

    fn start_sampler(&self, period: Duration) -> Result<Box<dyn RunningSampler>, Response> {
        let sampler = CpuSampler::builder().period(period).delay(Duration::ZERO).start();
        Ok(Box::new(RequestedSampler(sampler.map_err(|cause| refusal(500, cause))?)))
    }
}

struct RequestedSampler(CpuSampler);

impl RunningSampler for RequestedSampler {
    fn stop(&mut self) {
        self.0.set_collecting(false);
    }

    fn finish(self: Box<Self>) -> Result<Recording, Response> {
        Ok(Recording::from_profile(self.0.close()))
    }
}
