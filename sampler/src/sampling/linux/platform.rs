//! The sampler's [`Platform`] on Linux: signals stop running threads, and `/proc` tells of the
//! others.

use std::sync::{Arc, Mutex};

use stackspy_process::threads::{ThreadId, leave_hosts_descriptors};
use stackspy_process::{alternate_stack, lock};
use stackspy_stacks::RawFrame;

use super::blocked::BlockedReader;
use super::observer::LookAt;
use super::session::Session;
use super::threads::LinuxClocks;
use super::{all_stacks, child_timer, long_names, signals};
use crate::error::{SamplerError, system};
use crate::sampling::answers::Answers;
use crate::sampling::collector::Collector;
use crate::sampling::platform::Platform;
use crate::sampling::requests::Requests;
use crate::sampling::source::RecordSource;
use crate::sampling::thread_clocks::ThreadClocks;

pub(crate) struct Linux {
    collector: Arc<Mutex<Collector>>,
    reader: BlockedReader,
    /// Whether the sampler's thread has a descriptor table of its own, so that the host can
    /// neither see nor close what it opens.
    has_own_descriptors: bool,
}

impl Platform for Linux {
    type Session = Session;

    const FILLS_INBOX: bool = true;

    fn clocks() -> Result<&'static dyn ThreadClocks, SamplerError> {
        Ok(&LinuxClocks)
    }

    fn prepare_process() {
        alternate_stack::prepare();
    }

    fn wait_for_work_in_child() {
        child_timer::start();
    }

    fn new(collector: Arc<Mutex<Collector>>) -> Result<Self, SamplerError> {
        signals::install().map_err(system("install its signal handler"))?;
        let (stack_limit, wake_token) = {
            let held = lock(&collector);
            (held.plan.stack_limit, held.route.token(RecordSource::Wake))
        };
        let reader = BlockedReader::new(stack_limit, Some(wake_token));
        Ok(Self { collector, reader, has_own_descriptors: false })
    }

    fn enter_own_thread(&mut self) {
        // SAFETY: The sampler holds no descriptor yet. Those that it opens stay with this thread
        // and with the thread that this one starts.
        self.has_own_descriptors = unsafe { leave_hosts_descriptors() }.is_ok();
        long_names::prepare();
    }

    fn begin_session(&mut self, requests: &Requests) -> Result<Session, SamplerError> {
        Session::begin(&self.collector, requests, self.has_own_descriptors)
    }

    fn work(&mut self, session: &mut Session) -> Option<u64> {
        session.work(&mut self.reader)
    }

    fn look_at_all(&mut self, session: &mut Session, caller: ThreadId) {
        session.look(&mut self.reader, LookAt::AskedBy(caller));
    }

    fn note_thread_start(&mut self, session: &mut Session, thread: ThreadId) {
        session.note_thread_start(thread);
    }

    fn take_all_stacks(
        &mut self,
        caller: ThreadId,
        callers_guests: Option<Vec<RawFrame>>,
    ) -> Answers {
        // The host may have replaced the handler while the sampler was paused.
        let _ = signals::install();
        all_stacks::take(&self.collector, &mut self.reader, caller, callers_guests)
    }
}
