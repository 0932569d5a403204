//! The sampler's [`Platform`] on Windows.
//!
//! There are no signals. A [`session`] finds the host's threads, and has each that is [`watched`]
//! suspended in turn. The [`system_calls`] that a thread is found in tell whether it waits.

mod clocks;
mod session;
mod system_calls;
mod watched;

use std::sync::{Arc, Mutex};

use stackspy_model::Ticker;
use stackspy_process::lock;
use stackspy_process::threads::{self, HostThread, ThreadId};
use stackspy_stacks::RawFrame;
use stackspy_stacks::store::StackStore;
use stackspy_stacks::unwind::suspended::SuspendedWalker;

use self::clocks::WindowsClocks;
use self::session::Session;
use self::system_calls::SystemCalls;
use self::watched::Watcher;
use super::answers::{Answer, Answers};
use super::collector::Collector;
use super::platform::Platform;
use super::requests::Requests;
use super::thread_clocks::ThreadClocks;
use crate::error::SamplerError;

pub(crate) struct Windows(Watcher);

impl Platform for Windows {
    type Session = Session;

    const FILLS_INBOX: bool = false;

    fn clocks() -> Result<&'static dyn ThreadClocks, SamplerError> {
        Ok(&WindowsClocks)
    }

    fn prepare_process() {}

    fn new(collector: Arc<Mutex<Collector>>) -> Result<Self, SamplerError> {
        let (period, is_wall, stack_limit) = {
            let mut held = lock(&collector);
            held.ticker = Ticker::Suspension;
            (held.period, held.plan.is_wall(), held.plan.stack_limit)
        };
        // The lookups behind these take the loader's lock, which the sampler's thread must not wait for.
        threads::main_thread();
        let (walker, calls) = (SuspendedWalker::new(stack_limit), SystemCalls::find());
        Ok(Self(Watcher { collector, walker, calls, period, is_wall }))
    }

    fn enter_own_thread(&mut self) {
        threads::raise_priority();
    }

    fn begin_session(&mut self, _: &Requests) -> Result<Session, SamplerError> {
        Session::begin(&self.0)
    }

    fn work(&mut self, session: &mut Session) -> Option<u64> {
        Some(session.work(&mut self.0))
    }

    fn look_at_all(&mut self, session: &mut Session, caller: ThreadId) {
        session.catch_up(&mut self.0, Some(caller));
    }

    fn note_thread_start(&mut self, _: &mut Session, _: ThreadId) {}

    fn take_all_stacks(&mut self, _: ThreadId, _: Option<Vec<RawFrame>>) -> Answers {
        let (mut store, mut answers) = (StackStore::default(), Vec::new());
        for thread in HostThread::all_after(None).iter().filter(|it| it.is_running_for_host()) {
            let found = self.0.walker.walk(thread);
            if found.is_some() || !thread.has_ended() {
                let stack = found.map(|found| store.intern(&found.frames));
                answers.push(Answer { thread: thread.id(), name: thread.name(), stack });
            }
        }
        let plan = &lock(&self.0.collector).plan;
        Answers { blank: plan.blank.clone(), store, answers, stack_limit: plan.stack_limit }
    }
}
