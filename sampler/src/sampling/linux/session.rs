//! All that runs while a sampler is collecting.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stackspy_process::threads::ThreadId;
use stackspy_process::{lock, startup};

use super::blocked::BlockedReader;
use super::clocks::{Age, Clocks};
use super::kernel_ticks::KernelTicks;
use super::observer::{LookAt, Observer};
use super::thread_starts::ThreadStarts;
use super::{signals, threads};
use crate::SamplerError;
use crate::error::system;
use crate::sampling::collector::Collector;
use crate::sampling::notes::Note;
use crate::sampling::platform::LONGEST_INTERVAL;
use crate::sampling::requests::{Request, Requests};
use crate::sampling::throttle::Throttle;

/// Nanoseconds between rounds, at most, while a thread may be waiting to be found, or for its first
/// round.
const INTERVAL_FOR_NEW_THREADS: u64 = 25_000_000;
const SHORTEST_INTERVAL: u64 = 5_000_000;
/// Less CPU time than this is an error of reading, and too little to start a thread.
const LEAST_ACTIVITY: u64 = 10_000;

/// One uninterrupted run of sampling. Dropping it stops the signals, and ends the collector's
/// session.
pub(crate) struct Session {
    /// This field is declared first, so that its thread has ended before the clocks go.
    thread_starts: Option<ThreadStarts>,
    clocks: Arc<Mutex<Clocks>>,
    /// Looks at waiting threads, for the wall clock.
    observer: Option<Observer>,
    collector: OpenSession,
    /// The one thread that is sampled; `None` if all are.
    only_thread: Option<ThreadId>,
    /// What [`signals::install`] returned last.
    installations: usize,
    /// The most that may pass between rounds while the host runs.
    busy_interval: u64,
    interval: u64,
    last_round: u64,
    /// The CPU time of all that is sampled, when the threads' clocks were last updated.
    updated_at: u64,
    /// Limits the part of a round that grows with the number of threads.
    throttle: Throttle,
    kernel_ticks: KernelTicks,
}

struct OpenSession(Arc<Mutex<Collector>>);

impl Drop for OpenSession {
    fn drop(&mut self) {
        lock(&self.0).end_session();
    }
}

impl Session {
    pub(super) fn begin(
        collector: &Arc<Mutex<Collector>>,
        requests: &Requests,
        has_own_descriptors: bool,
    ) -> Result<Self, SamplerError> {
        let installations = signals::install().map_err(system("install its signal handler"))?;
        let (period, is_wall, only_thread) = {
            let held = lock(collector);
            (
                held.period,
                held.plan.is_wall(),
                held.plan.is_for_one_thread().then_some(held.starter),
            )
        };
        let is_before_main = lock(collector).plan.starts_before_main();
        let cpu_time = lock(collector).cpu_time();
        let (kernel_ticks, note) = KernelTicks::at_start(is_before_main, cpu_time);
        note.into_iter().for_each(|note| lock(collector).notes.add(note));
        let clocks = Clocks::new(collector.clone(), has_own_descriptors, kernel_ticks.are_safe());
        let watches_thread_starts = clocks.has_perf_events() && only_thread.is_none();
        let clocks = Arc::new(Mutex::new(clocks));
        let on_thread_start = {
            let (clocks, requests) = (clocks.clone(), requests.clone());
            move |thread| {
                let mut clocks = lock(&clocks);
                let is_round_hurried = clocks.has_new_threads;
                let _ = clocks.attach(thread, Age::Newborn);
                if is_wall || !is_round_hurried {
                    requests.tell(Request::ThreadStarted(thread));
                }
            }
        };
        // Without this thread, new threads are found in the next round.
        let thread_starts =
            if watches_thread_starts { ThreadStarts::start(on_thread_start).ok() } else { None };
        // The list is read as late as may be: a thread that starts before its parent is watched
        // must wait for a round.
        let threads = sampled(only_thread).map_err(system("list threads in /proc/self/task"))?;
        lock(collector).begin_session();
        let must_list = thread_starts.is_none() && only_thread.is_none();
        let longest = if must_list { INTERVAL_FOR_NEW_THREADS } else { LONGEST_INTERVAL };
        let busy_interval = lock(collector).drain_interval().clamp(SHORTEST_INTERVAL, longest);
        let mut session = Self {
            thread_starts,
            clocks,
            observer: is_wall.then(|| Observer::new(period)),
            collector: OpenSession(collector.clone()),
            only_thread,
            installations,
            busy_interval,
            interval: if is_before_main { SHORTEST_INTERVAL } else { busy_interval },
            last_round: threads::wall_time(),
            updated_at: 0,
            throttle: Throttle::new(1, 1_000_000),
            kernel_ticks,
        };
        let results = session.follow(&threads, Age::OlderThanClocks);
        if results.iter().all(Result::is_err) {
            results.into_iter().collect::<io::Result<()>>().map_err(system("set a timer"))?;
        }
        Ok(session)
    }

    /// Gives the threads clocks, and says for each whether it has got one.
    fn follow(&mut self, threads: &[ThreadId], age: Age) -> Vec<io::Result<()>> {
        threads.iter().for_each(|&thread| self.watch(thread));
        let mut clocks = lock(&self.clocks);
        let results = threads.iter().map(|&thread| clocks.attach(thread, age)).collect();
        clocks.update_threads(self.thread_starts.as_ref());
        results
    }

    pub(super) fn note_thread_start(&mut self, thread: ThreadId) {
        self.interval = self.interval.min(INTERVAL_FOR_NEW_THREADS);
        self.watch(thread);
    }

    fn watch(&mut self, thread: ThreadId) {
        if let Some(observer) = &mut self.observer {
            observer.watch(thread);
        }
    }

    /// Does what is due, and says when to come back. `None` if sampling cannot go on.
    pub(super) fn work(&mut self, reader: &mut BlockedReader) -> Option<u64> {
        let next_look = |session: &Self| session.observer.as_ref().map(Observer::next_look);
        let now = threads::wall_time();
        // A round is made early rather than with a wake-up of its own, which costs more than the
        // round.
        if self.last_round + self.interval / 2 <= now {
            self.last_round = now;
            self.round(now)?;
            self.update_axis(reader);
        }
        if next_look(self).is_some_and(|due| due <= now) {
            self.look(reader, LookAt::Regular);
        }
        let next_round = self.last_round + self.interval;
        Some(next_look(self).map_or(next_round, |due| due.min(next_round)))
    }

    fn round(&mut self, now: u64) -> Option<()> {
        let Ok(installations) = signals::install() else {
            lock(&self.collector.0).notes.add(Note::HandlerReplaced);
            return None;
        };
        if self.installations != installations {
            self.installations = installations;
            lock(&self.clocks).restart(self.thread_starts.as_ref());
        }
        let sampled_time = {
            let mut collector = lock(&self.collector.0);
            collector.drain();
            collector.cpu_time()
        };
        if sampled_time.abs_diff(self.updated_at) < LEAST_ACTIVITY {
            self.interval = (self.interval * 2).min(LONGEST_INTERVAL);
            return Some(());
        }
        if self.throttle.free_at() > now {
            self.interval =
                (self.throttle.free_at() - now).clamp(SHORTEST_INTERVAL, self.busy_interval);
            return Some(());
        }
        self.updated_at = sampled_time;
        let cpu_time = threads::current_cpu_time();
        self.review_kernel_ticks(sampled_time);
        // A single thread has its clock from the start. Once it has ended, another may get its id.
        let listed = if self.only_thread.is_some() { Ok(Vec::new()) } else { threads::of_host() };
        let threads = listed.unwrap_or_else(|cause| {
            lock(&self.collector.0).notes.add(Note::ThreadsUnlisted(cause));
            Vec::new()
        });
        self.follow(&threads, Age::Newborn);
        self.throttle.charge(now, threads::current_cpu_time().saturating_sub(cpu_time));
        Some(())
    }

    /// Adds a reading to the time axis, if one is due. Every wait is looked at first, or its time since
    /// the last look would go to the next step.
    fn update_axis(&mut self, reader: &mut BlockedReader) {
        if lock(&self.collector.0).is_reading_due() {
            let began = threads::current_cpu_time();
            self.look(reader, LookAt::All);
            let cost_of_looks = threads::current_cpu_time().saturating_sub(began);
            lock(&self.collector.0).update_axis(Duration::from_nanos(cost_of_looks));
        }
    }

    /// Decides anew whether timers may fire in the kernel, and sets the time until the next round.
    fn review_kernel_ticks(&mut self, sampled_time: u64) {
        if let Some(note) = self.kernel_ticks.review(sampled_time, startup::is_under_way()) {
            lock(&self.collector.0).notes.add(note);
        }
        lock(&self.clocks).set_ticks_in_kernel(self.kernel_ticks.are_safe());
        self.interval =
            if self.kernel_ticks.are_undecided() { SHORTEST_INTERVAL } else { self.busy_interval };
    }

    pub(super) fn look(&mut self, reader: &mut BlockedReader, occasion: LookAt) {
        if let Some(observer) = &mut self.observer {
            let looks = observer.look(reader, occasion);
            let mut collector = lock(&self.collector.0);
            collector.add_looks(looks);
            if let Some(cause) = observer.refusal.take() {
                collector.notes.add(Note::WaitsUnreadable(cause));
            }
        }
    }
}

fn sampled(only_thread: Option<ThreadId>) -> io::Result<Vec<ThreadId>> {
    only_thread.map_or_else(threads::of_host, |thread| Ok(vec![thread]))
}
