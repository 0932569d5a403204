//! Stands in on the platforms that the sampler has no port to.

use std::sync::{Arc, Mutex};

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

    const FILLS_INBOX: bool = false;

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
