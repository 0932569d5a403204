//! Serves the profiles of a session's processes from the command.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stackspy_model::{Build, Kind, Recording};
use stackspy_process::lock;
use stackspy_run::Occasion;
use stackspy_run::handover::Request;
use stackspy_run::serve::{Response, RunningSampler, Source, refusal};

use super::processes::{self, Part};
use super::session::{Answer, Session};

pub struct SessionSource {
    pub session: Arc<Session>,
    /// The folder that source paths are relative to.
    pub folder: PathBuf,
}

impl SessionSource {
    fn named(&self, profile: Result<Option<Recording>, String>) -> Result<Recording, Response> {
        let mut recording = profile.map_err(|cause| refusal(500, cause))?.ok_or_else(|| {
            let gaps = Vec::from_iter(lock(&self.session.processes).gaps()).join(". ");
            refusal(503, format!("no process has that profile. {gaps}").trim_end())
        })?;
        recording.facts.build = Some(Build::Unknown);
        lock(&self.session.shared.modules).name(&mut recording, &self.folder);
        Ok(recording)
    }
}

impl Source for SessionSource {
    fn heap(&self) -> Result<Recording, Response> {
        self.recording(Kind::Live)
    }

    fn recording(&self, kind: Kind) -> Result<Recording, Response> {
        if !self.session.settings.kinds.contains(&kind) {
            return Err(refusal(
                404,
                format_args!("the program was not started with --{}", kind.name()),
            ));
        }
        let answers = self.session.ask(Request::Snapshot);
        let mut processes = lock(&self.session.processes);
        for Answer { process, image, recordings } in
            answers.into_iter().filter(|it| !it.recordings.is_empty())
        {
            processes.receive(process, image, recordings, Occasion::Trigger);
        }
        let profile = processes.profile(kind);
        drop(processes);
        self.named(profile)
    }

    fn start_sampler(&self, period: Duration) -> Result<Box<dyn RunningSampler + '_>, Response> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let number = STARTED.fetch_add(1, Relaxed);
        self.session.ask(Request::StartSampler(number, period));
        Ok(Box::new(Samplers { source: self, number, answers: Vec::new() }))
    }
}

/// The samplers that one request has started, one in each process.
struct Samplers<'a> {
    source: &'a SessionSource,
    number: u64,
    answers: Vec<Answer>,
}

impl RunningSampler for Samplers<'_> {
    fn stop(&mut self) {
        self.answers = self.source.session.ask(Request::EndSampler(self.number));
    }

    fn finish(self: Box<Self>) -> Result<Recording, Response> {
        let part =
            |mut it: Answer| Some(Part::of_process(it.process, &it.image, it.recordings.pop()?));
        self.source.named(processes::join(self.answers.into_iter().filter_map(part).collect()))
    }
}
