//! Looks at threads from outside, for the wall clock.
//!
//! A thread that has not run since the last look still has the same stack, so that look costs one
//! reading of its clock. The longer it has waited, the more rarely it is looked at.

use std::io;

use hashbrown::HashMap;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::{Mark, RawFrame};

use super::blocked::BlockedReader;
use super::{procfs, threads};
use crate::sampling::next_look::{interval_after, on_grid};
use crate::sampling::run_queue::{RunQueue, State};
use crate::sampling::throttle::Throttle;
use crate::sampling::waits::{Found, Look, Wait};

const NEVER: u64 = u64::MAX;

#[derive(Default)]
struct Watched {
    next_look: u64,
    cpu_time: Option<u64>,
    waits_since: Option<u64>,
    queue: RunQueue,
}

/// Which threads to look at.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LookAt {
    /// The threads that are due.
    Regular,
    All,
    /// All threads. The one with this id waits for the sampler, and is taken to be running.
    AskedBy(ThreadId),
}

pub(super) struct Observer {
    period: u64,
    watched: HashMap<ThreadId, Watched>,
    next_look: u64,
    throttle: Throttle,
    /// Why a stack could not be read.
    pub(super) refusal: Option<io::Error>,
}

impl Observer {
    pub(super) fn new(period: u64) -> Self {
        let throttle = Throttle::new(3, 5_000_000);
        Self { period, watched: HashMap::new(), next_look: NEVER, throttle, refusal: None }
    }

    pub(super) fn watch(&mut self, thread: ThreadId) {
        self.watched.entry(thread).or_insert_with(|| {
            self.next_look = 0;
            Watched::default()
        });
    }

    /// When the next thread is due, on the monotonic clock.
    pub(super) fn next_look(&self) -> u64 {
        self.next_look.max(self.throttle.free_at())
    }

    pub(super) fn look(&mut self, reader: &mut BlockedReader, occasion: LookAt) -> Vec<Look> {
        let (now, cpu_time) = (threads::wall_time(), threads::current_cpu_time());
        let mut looks = Vec::new();
        for (&thread, watched) in &mut self.watched {
            let is_due = watched.next_look <= now || occasion != LookAt::Regular;
            if is_due && watched.next_look != NEVER {
                let is_caller = occasion == LookAt::AskedBy(thread);
                let look = watched.look(thread, is_caller, reader, &mut self.refusal);
                watched.plan_next(&look, now, self.period);
                looks.push(look);
            }
        }
        // The main thread stays listed after its end, and must not be watched anew.
        self.watched
            .retain(|&id, watched| watched.next_look != NEVER || id == threads::main_thread());
        self.next_look =
            self.watched.values().map(|thread| thread.next_look).min().unwrap_or(NEVER);
        self.throttle.charge(now, threads::current_cpu_time().saturating_sub(cpu_time));
        looks
    }
}

impl Watched {
    fn look(
        &mut self,
        thread: ThreadId,
        is_caller: bool,
        reader: &mut BlockedReader,
        refusal: &mut Option<io::Error>,
    ) -> Look {
        let (time, cpu_time) = (threads::wall_time(), threads::cpu_time(thread));
        let has_run = cpu_time != self.cpu_time;
        let found = match cpu_time {
            None => Found::Ended,
            Some(_) if is_caller => Found::Running,
            Some(_) if !has_run && self.waits_since.is_some() => Found::Unchanged,
            Some(cpu_time) => reader.read(thread, cpu_time).unwrap_or_else(|cause| {
                *refusal = Some(cause);
                if has_run { Found::Running } else { unknown_wait(thread) }
            }),
        };
        let is_new = matches!(found, Found::Running | Found::Waiting(_));
        let queue_time = if is_new && has_run { procfs::queue_time(thread) } else { None };
        let state = if matches!(found, Found::Running) { State::Runnable } else { State::Waiting };
        let preempted = queue_time.map_or(0, |queue_time| {
            self.queue.preempted(queue_time, state, || procfs::waits(thread))
        });
        Look { thread, time, cpu_time: cpu_time.unwrap_or(0), preempted, found }
    }

    fn plan_next(&mut self, look: &Look, now: u64, period: u64) {
        self.cpu_time = Some(look.cpu_time);
        self.waits_since = match look.found {
            Found::Unchanged => self.waits_since,
            Found::Waiting(_) => Some(now),
            Found::Running | Found::Ended => None,
        };
        let waited = self.waits_since.map_or(0, |since| now - since);
        self.next_look = match look.found {
            Found::Ended => NEVER,
            _ => on_grid(now, interval_after(waited, period)),
        };
    }
}

fn unknown_wait(thread: ThreadId) -> Found {
    let name = procfs::name(thread).unwrap_or_default();
    Found::Waiting(Wait { name, stack: vec![RawFrame::mark(Mark::WaitUnknown)], ..Wait::default() })
}
