//! The sampler's own thread: it serves requests, and keeps a stretch of sampling going.
//!
//! It has a descriptor table of its own, so the host can neither see nor close what it opens.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stackspy_process::lock;
use stackspy_process::threads::{OwnThread, leave_hosts_descriptors};

use super::blocked::BlockedReader;
use super::observer::Occasion;
use super::stretch::{LONGEST_INTERVAL, Stretch};
use super::{all_stacks, long_names, signals};
use crate::SamplerError;
use crate::sampling::collector::Collector;
use crate::sampling::requests::{Queue, Request, Requests};
use crate::sampling::routes::Source;
use crate::sampling::threads::{self, ThreadId};

enum State {
    Paused,
    /// Sampling is to begin at this time of the monotonic clock.
    Due(u64),
    Collecting(Box<Stretch>),
}

pub(crate) struct Driver {
    state: State,
    collector: Arc<Mutex<Collector>>,
    requests: Requests,
    reader: BlockedReader,
    has_own_descriptors: bool,
}

impl Driver {
    /// Make it on the thread that starts the sampler.
    pub(in crate::sampling) fn new(
        collector: Arc<Mutex<Collector>>,
        requests: Requests,
    ) -> io::Result<Self> {
        signals::install()?;
        let (stack_limit, wake_token) = {
            let held = lock(&collector);
            (held.plan.stack_limit, held.route.token(Source::Wake))
        };
        let reader = BlockedReader::new(stack_limit, wake_token);
        Ok(Self { state: State::Paused, collector, requests, reader, has_own_descriptors: false })
    }

    pub(in crate::sampling) fn run(mut self, thread: &OwnThread, queue: Queue) {
        // SAFETY: The driver holds no descriptor yet. Those that it opens stay with it and with
        // the thread that it starts.
        self.has_own_descriptors = unsafe { leave_hosts_descriptors() }.is_ok();
        long_names::prepare();
        let mut next_check = 0;
        loop {
            let (next_work, now) = (self.work(), threads::wall_time());
            // Early, so that it needs no wake-up of its own.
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
                Some(Request::Snapshot(reply)) => {
                    self.look(reply.caller);
                    let unnamed = lock(&self.collector).snapshot();
                    reply.send(Box::new(unnamed));
                }
                Some(Request::TakeSample(reply, guests)) => {
                    let _ = signals::install();
                    let answers =
                        all_stacks::take(&self.collector, &mut self.reader, reply.caller, guests);
                    reply.send(Box::new(answers));
                }
                Some(Request::Born(thread)) => {
                    if let State::Collecting(stretch) = &mut self.state {
                        stretch.note_birth(thread);
                    }
                }
                Some(Request::End(reply)) => {
                    self.state = State::Paused;
                    return reply.send(());
                }
                None => {}
            }
        }
    }

    /// Does what is due, and says when to come back.
    fn work(&mut self) -> Option<u64> {
        if matches!(self.state, State::Due(time) if time <= threads::wall_time()) {
            let _ = self.start(threads::current());
        }
        match &mut self.state {
            State::Paused => None,
            State::Due(time) => Some(*time),
            State::Collecting(stretch) => {
                let next_work = stretch.work(&mut self.reader);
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
        self.state = State::Due(threads::wall_time().saturating_add(delay));
        if delay == 0 { self.start(caller) } else { Ok(()) }
    }

    /// If it fails, it is tried again later.
    fn start(&mut self, caller: ThreadId) -> Result<(), SamplerError> {
        self.state = State::Due(threads::wall_time() + LONGEST_INTERVAL);
        let stretch = Stretch::begin(&self.collector, &self.requests, self.has_own_descriptors)?;
        self.state = State::Collecting(Box::new(stretch));
        self.look(caller);
        Ok(())
    }

    fn resume(&mut self, caller: ThreadId) {
        if matches!(self.state, State::Paused) {
            lock(&self.collector).is_wanted = true;
            let _ = self.start(caller);
        }
    }

    fn pause(&mut self, caller: ThreadId) {
        self.look(caller);
        self.state = State::Paused;
        lock(&self.collector).is_wanted = false;
    }

    fn clear(&mut self, caller: ThreadId) {
        let was_collecting = matches!(self.state, State::Collecting(_));
        if was_collecting {
            self.state = State::Paused;
        }
        lock(&self.collector).clear();
        if was_collecting {
            let _ = self.start(caller);
        }
    }

    fn look(&mut self, caller: ThreadId) {
        if let State::Collecting(stretch) = &mut self.state {
            stretch.look(&mut self.reader, Occasion::AskedBy(caller));
        }
    }
}
