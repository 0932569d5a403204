//! Stands in on the platforms that the sampler has no port to.

use std::sync::{Arc, Mutex};

use stackspy_model::Recording;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;

use super::answers::Answers;
use super::collector::Collector;
use super::platform::Platform;
use super::requests::Requests;
use super::thread_clocks::ThreadClocks;
use crate::error::SamplerError;

/// A platform that can never be made.
pub(crate) enum Unsupported {}

impl Platform for Unsupported {
    type Session = ();

    fn clocks() -> Result<&'static dyn ThreadClocks, SamplerError> {
        Err(SamplerError::Unsupported)
    }

    fn prepare_process() {}

    fn new(_: Arc<Mutex<Collector>>) -> Result<Self, SamplerError> {
        Err(SamplerError::Unsupported)
    }

    fn enter_own_thread(&mut self) {}

    fn begin_session(&mut self, _: &Requests) -> Result<(), SamplerError> {
        match *self {}
    }

    fn work(&mut self, (): &mut ()) -> Option<u64> {
        match *self {}
    }

    fn look_at_all(&mut self, (): &mut (), _: ThreadId) {}

    fn note_thread_start(&mut self, (): &mut (), _: ThreadId) {}

    fn take_all_stacks(&mut self, _: ThreadId, _: Option<Vec<RawFrame>>) -> Answers {
        match *self {}
    }
}

/// A log of long polls. There is no such value here.
pub enum PollLog {}

impl PollLog {
    pub(crate) fn of_tokio_tasks() -> Option<Self> {
        None
    }

    /// Always `None`: nothing looks at other threads on this platform.
    pub fn start() -> Option<Self> {
        None
    }

    /// Pauses or resumes.
    pub fn set_collecting(&self, _: bool) {
        match *self {}
    }

    pub(crate) fn clear(&self) {
        match *self {}
    }

    /// Gives a recording the polls so far.
    pub fn add_to(&self, _: &mut Recording) {
        match *self {}
    }
}
