//! A running sampler.
//!
//! A [`platform`] stops running threads, and walks their stacks into the [`inbox`]. The
//! [`collector`] empties the inbox, [`weights`] each sample, and sums the stacks. On the wall clock
//! it adds the [`waits`] of blocked threads. The [`driver`] keeps all this going on a thread of
//! ours, and takes [`requests`]. All but the platform compiles everywhere.

mod answers;
#[cfg(any(test, windows))]
mod coarse_clock;
mod collector;
mod driver;
mod guest_stacks;
mod inbox;
mod next_look;
mod notes;
mod platform;
mod requests;
mod routes;
mod run_queue;
mod samples;
mod source;
mod sums;
mod thinning;
mod thread_clocks;
mod thread_name;
mod throttle;
mod tickets;
mod waits;
mod weights;

stackspy_process::if_linux_port!({
    mod linux;
    type Host = linux::Linux;
    pub use linux::PollLog;
} else {
    mod without_polls;
    pub use without_polls::PollLog;

    stackspy_process::if_supported_windows!({
        mod windows;
        type Host = windows::Windows;
    } else {
        mod unsupported;
        type Host = unsupported::Unsupported;
    });
});

use std::sync::{Arc, Mutex};

use stackspy_model::Recording;
use stackspy_process::requests::{Reply, channel};
use stackspy_process::threads::OwnThread;
use stackspy_process::{Generation, lifecycle, lock, own_work};
use stackspy_stacks::guest::{Occasion, ReadStack};

use self::collector::Collector;
use self::driver::Driver;
use self::platform::Platform;
use self::requests::{Request, Requests};
pub(crate) use self::sums::Detail;
use crate::error::system;
use crate::plan::Plan;
use crate::{SamplerError, ThreadStack};

/// Call this before `main`, whether or not a sampler will run.
pub(crate) fn prepare_process() {
    stackspy_stacks::unwind::prepare_process();
    Host::prepare_process();
}

/// Has a forked child's run start once the child computes. Its fork handler calls this.
pub(crate) fn wait_for_work_in_child() {
    Host::wait_for_work_in_child();
}

/// A running sampler. In a forked child it does nothing, since its thread is the parent's.
pub(crate) struct Sampling {
    collector: Arc<Mutex<Collector>>,
    requests: Requests,
    thread: OwnThread,
    generation: Generation,
    /// The long polls of tokio's tasks, if the program has any and all its threads are sampled.
    polls: Option<PollLog>,
}

impl Sampling {
    pub(crate) fn start(plan: Plan) -> Result<Self, SamplerError> {
        let polls = plan.times_polls().then(PollLog::of_tokio_tasks).flatten();
        let collector = Collector::new(plan, Host::clocks()?, Host::FILLS_INBOX)?;
        let collector = Arc::new(Mutex::new(collector));
        let (requests, queue) = channel();
        let driver = Driver::<Host>::new(collector.clone(), requests.clone())?;
        let thread = OwnThread::spawn(move |thread| driver.run(thread, queue))
            .map_err(system("start its thread"))?;
        let generation = Generation::current();
        let sampling = Self { collector, requests, thread, generation, polls };
        let unanswered = || Err(system("start its thread")(std::io::ErrorKind::TimedOut.into()));
        sampling.ask(Request::Begin).unwrap_or_else(unanswered)?;
        Ok(sampling)
    }

    fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Option<T> {
        self.generation.is_current().then(|| self.requests.ask(request))?
    }

    pub(crate) fn set_collecting(&self, collecting: bool) {
        self.ask(if collecting { Request::Resume } else { Request::Pause });
        self.polls.iter().for_each(|polls| polls.set_collecting(collecting));
    }

    pub(crate) fn is_collecting(&self) -> bool {
        self.generation.is_current() && lock(&self.collector).is_wanted
    }

    pub(crate) fn clear(&self) {
        self.ask(Request::Clear);
        self.polls.iter().for_each(PollLog::clear);
    }

    pub(crate) fn snapshot(&self, detail: Detail) -> Option<Recording> {
        if !self.generation.is_current() {
            return None;
        }
        // At exit, only this thread allocates where running out of memory does no harm.
        let answer = (!lifecycle::works_at_exit())
            .then(|| self.ask(|reply| Request::Snapshot(reply, detail)))
            .flatten();
        own_work(|| {
            let unnamed =
                answer.unwrap_or_else(|| Box::new(lock(&self.collector).snapshot(detail)));
            let mut recording = unnamed.named();
            self.polls.iter().for_each(|polls| polls.add_to(&mut recording));
            Some(recording)
        })
    }

    pub(crate) fn take_sample(&self) -> Vec<ThreadStack> {
        // The caller's guest stack is read here, since this thread reaches no safe point while it
        // waits.
        let mut guest = ReadStack::default();
        let is_read = guest.read(Occasion::Call, usize::MAX);
        let guest = is_read.then(|| guest.frames().to_vec());
        let answers = self.ask(|reply| Request::TakeSample(reply, guest));
        own_work(|| answers.map(|answers| answers.named()).unwrap_or_default())
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        // In a forked child, the lost thread's references keep all that is the parent's alive.
        if self.ask(Request::End).is_some() {
            self.thread.join();
        }
    }
}
