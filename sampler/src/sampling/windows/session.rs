//! All that runs while a sampler is collecting. Times are in nanoseconds.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hashbrown::HashMap;
use stackspy_process::lock;
use stackspy_process::threads::{CpuTimes, HostThread, ThreadId};

use super::clocks::wall_time;
use super::watched::{Watched, Watcher};
use crate::SamplerError;
use crate::error::system;
use crate::sampling::coarse_clock::TICK;
use crate::sampling::collector::Collector;
use crate::sampling::platform::LONGEST_INTERVAL;
use crate::sampling::throttle::Throttle;

/// The longest that a request waits while the sampler's thread sleeps.
const LONGEST_SLEEP: u64 = 4_000_000;

/// A look that takes longer has waited for a processor, which is no cost of ours.
const LONGEST_LOOK: u64 = 500_000;

/// One uninterrupted run of sampling. Dropping it ends the collector's session.
pub(crate) struct Session {
    collector: Arc<Mutex<Collector>>,
    watched: HashMap<ThreadId, Watched>,
    /// Finds new threads; `None` if only one thread is sampled.
    search: Option<ThreadSearch>,
    next_round: u64,
    /// Limits the looks at threads that run, and apart from that those at threads that wait.
    busy_throttle: Throttle,
    idle_throttle: Throttle,
}

/// Asks only for the threads after the newest, but now and then for all: one that is still being
/// made is passed over.
struct ThreadSearch {
    newest: Option<HostThread>,
    next_of_all: u64,
}

impl ThreadSearch {
    fn run(&mut self, now: u64) -> Vec<HostThread> {
        let is_of_all = now >= self.next_of_all;
        let found = HostThread::all_after(self.newest.as_ref().filter(|_| !is_of_all));
        if is_of_all {
            self.next_of_all = now + LONGEST_INTERVAL.max(100 * (wall_time() - now));
        }
        if let Some(newest) = found.last() {
            self.newest = HostThread::open(newest.id());
        }
        found
    }
}

impl Session {
    pub(super) fn begin(watcher: &Watcher) -> Result<Self, SamplerError> {
        let only_thread = {
            let collector = lock(&watcher.collector);
            collector.plan.is_for_one_thread().then_some(collector.starter)
        };
        let mut search =
            only_thread.is_none().then_some(ThreadSearch { newest: None, next_of_all: 0 });
        let threads = match &mut search {
            Some(search) => search.run(wall_time()),
            None => only_thread.and_then(HostThread::open).into_iter().collect(),
        };
        if threads.is_empty() && search.is_some() {
            return Err(system("list threads")(io::ErrorKind::Unsupported.into()));
        }
        lock(&watcher.collector).begin_session();
        let mut session = Self {
            collector: watcher.collector.clone(),
            watched: HashMap::new(),
            search,
            next_round: wall_time() + watcher.period,
            busy_throttle: Throttle::new(25, 5_000_000),
            idle_throttle: Throttle::new(3, 5_000_000),
        };
        session.watch(threads, |thread| thread.times().unwrap_or_default());
        Ok(session)
    }

    /// Watches those threads that are new. Their CPU time counts from the reading that `since` gives.
    fn watch(&mut self, threads: Vec<HostThread>, since: fn(&HostThread) -> CpuTimes) {
        for thread in threads {
            if !self.watched.contains_key(&thread.id()) && thread.is_running_for_host() {
                let times = since(&thread);
                self.watched.insert(thread.id(), Watched::new(thread, times));
            }
        }
    }

    /// Does what is due, and says when to come back.
    pub(super) fn work(&mut self, watcher: &mut Watcher) -> u64 {
        if wall_time() >= self.next_round {
            self.round(watcher);
        }
        // A wait for requests ends only at a tick of the system's clock, which would be late and in
        // step with the host's timers. A sleep has a timer of its own.
        let left = self.next_round.saturating_sub(wall_time());
        if left > 2 * TICK {
            return self.next_round - 2 * TICK;
        }
        std::thread::sleep(Duration::from_nanos(left.min(LONGEST_SLEEP)));
        0
    }

    fn round(&mut self, watcher: &mut Watcher) {
        let now = wall_time();
        if let Some(threads) = self.search.as_mut().map(|search| search.run(now)) {
            self.watch(threads, |_| CpuTimes::default());
        }
        let mut next_round = now + if self.search.is_some() { TICK } else { LONGEST_INTERVAL };
        for (throttle, is_idle) in
            [(&mut self.busy_throttle, false), (&mut self.idle_throttle, true)]
        {
            let began = wall_time();
            if began >= throttle.free_at() {
                let is_due = |it: &&mut Watched| it.is_idle == is_idle && it.next_check <= began;
                let cost_of_check = |watched: &mut Watched| {
                    let before = wall_time();
                    watched.check(watcher);
                    (wall_time() - before).min(LONGEST_LOOK)
                };
                throttle.charge(
                    began,
                    self.watched.values_mut().filter(is_due).map(cost_of_check).sum(),
                );
            }
        }
        self.watched.retain(|_, watched| !watched.has_ended);
        for watched in self.watched.values() {
            let throttle = if watched.is_idle { &self.idle_throttle } else { &self.busy_throttle };
            next_round = next_round.min(watched.next_check.max(throttle.free_at()));
        }
        self.next_round = next_round;
        if lock(&self.collector).is_reading_due() {
            let began = wall_time();
            self.catch_up(watcher, None);
            lock(&self.collector).update_axis(Duration::from_nanos(wall_time() - began));
        }
    }

    /// Gives out the time of all threads so far. `caller` is waiting for the sampler.
    pub(super) fn catch_up(&mut self, watcher: &mut Watcher, caller: Option<ThreadId>) {
        for (&thread, watched) in &mut self.watched {
            watched.catch_up(watcher, caller == Some(thread));
        }
        self.watched.retain(|_, watched| !watched.has_ended);
        if caller.is_some() {
            self.next_round = self.next_round.min(wall_time() + watcher.period);
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        lock(&self.collector).end_session();
    }
}
