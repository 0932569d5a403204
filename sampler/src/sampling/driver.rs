//! The sampler's own thread: it serves requests, and keeps a session of sampling going.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stackspy_process::lock;
use stackspy_process::threads::{self, OwnThread, ThreadId};

use super::collector::Collector;
use super::platform::{LONGEST_INTERVAL, Platform};
use super::requests::{Queue, Request, Requests};
use super::thread_clocks::ThreadClocks;
use crate::error::SamplerError;

enum DriverState<Session> {
    Paused,
    /// Sampling is to begin at this time of the monotonic clock.
    Due(u64),
    Collecting(Box<Session>),
}

pub(super) struct Driver<P: Platform> {
    state: DriverState<P::Session>,
    collector: Arc<Mutex<Collector>>,
    requests: Requests,
    clocks: &'static dyn ThreadClocks,
    platform: P,
}

impl<P: Platform> Driver<P> {
    /// Call this on the thread that starts the sampler.
    pub(super) fn new(
        collector: Arc<Mutex<Collector>>,
        requests: Requests,
    ) -> Result<Self, SamplerError> {
        let (clocks, platform) = (P::clocks()?, P::new(collector.clone())?);
        Ok(Self { state: DriverState::Paused, collector, requests, clocks, platform })
    }

    pub(super) fn run(mut self, thread: &OwnThread, queue: Queue) {
        self.platform.enter_own_thread();
        let mut next_check = 0;
        loop {
            let (next_work, now) = (self.work(), self.clocks.monotonic_time());
            // The check is made early, so that it needs no wake-up of its own.
            if next_check <= now + LONGEST_INTERVAL / 2 {
                next_check = now + LONGEST_INTERVAL;
                if thread.must_end() {
                    return self.pause(threads::current());
                }
            }
            let limit =
                next_work.unwrap_or(next_check).min(now + LONGEST_INTERVAL).saturating_sub(now);
            match queue.next_within(Duration::from_nanos(limit)) {
                Some(Request::Begin(reply)) => {
                    let result = self.begin(reply.caller);
                    reply.send(result);
                }
                Some(Request::Resume(reply)) => {
                    self.resume(reply.caller);
                    reply.send(());
                }
                Some(Request::Pause(reply)) => {
                    self.pause(reply.caller);
                    reply.send(());
                }
                Some(Request::Clear(reply)) => {
                    self.clear(reply.caller);
                    reply.send(());
                }
                Some(Request::Snapshot(reply, detail)) => {
                    self.look(reply.caller);
                    let unnamed = lock(&self.collector).snapshot(detail);
                    reply.send(Box::new(unnamed));
                }
                Some(Request::TakeSample(reply, guests)) => {
                    let answers = self.platform.take_all_stacks(reply.caller, guests);
                    reply.send(Box::new(answers));
                }
                Some(Request::ThreadStarted(thread)) => {
                    if let DriverState::Collecting(session) = &mut self.state {
                        self.platform.note_thread_start(session, thread);
                    }
                }
                Some(Request::End(reply)) => {
                    self.state = DriverState::Paused;
                    return reply.send(());
                }
                None => {}
            }
        }
    }

    /// Does what is due, and says when to come back.
    fn work(&mut self) -> Option<u64> {
        if matches!(self.state, DriverState::Due(time) if time <= self.clocks.monotonic_time()) {
            let _ = self.start(threads::current());
        }
        match &mut self.state {
            DriverState::Paused => None,
            DriverState::Due(time) => Some(*time),
            DriverState::Collecting(session) => {
                let next_work = self.platform.work(session);
                if next_work.is_none() {
                    self.pause(threads::current());
                }
                next_work
            }
        }
    }

    fn begin(&mut self, caller: ThreadId) -> Result<(), SamplerError> {
        let delay = {
            let mut collector = lock(&self.collector);
            collector.is_wanted = true;
            u64::try_from(collector.plan.delay.as_nanos()).unwrap_or(u64::MAX)
        };
        self.state = DriverState::Due(self.clocks.monotonic_time().saturating_add(delay));
        if delay == 0 { self.start(caller) } else { Ok(()) }
    }

    /// Begins a session. If that fails, it is tried again later.
    fn start(&mut self, caller: ThreadId) -> Result<(), SamplerError> {
        self.state = DriverState::Due(self.clocks.monotonic_time() + LONGEST_INTERVAL);
        let session = self.platform.begin_session(&self.requests)?;
        self.state = DriverState::Collecting(Box::new(session));
        self.look(caller);
        Ok(())
    }

    fn resume(&mut self, caller: ThreadId) {
        if matches!(self.state, DriverState::Paused) {
            lock(&self.collector).is_wanted = true;
            let _ = self.start(caller);
        }
    }

    fn pause(&mut self, caller: ThreadId) {
        self.look(caller);
        self.state = DriverState::Paused;
        lock(&self.collector).is_wanted = false;
    }

    fn clear(&mut self, caller: ThreadId) {
        let was_collecting = matches!(self.state, DriverState::Collecting(_));
        if was_collecting {
            self.state = DriverState::Paused;
        }
        lock(&self.collector).clear();
        if was_collecting {
            let _ = self.start(caller);
        }
    }

    fn look(&mut self, caller: ThreadId) {
        if let DriverState::Collecting(session) = &mut self.state {
            self.platform.look_at_all(session, caller);
        }
    }
}
