//! Finds out what long polls of futures are doing.
//!
//! One thread serves all [logs](PollLog). While futures are polled, its [`watch`] looks every few
//! milliseconds whether a thread is still in the same poll. If so, it takes that thread's [`stacks`] for
//! the [`open_poll`]. Each log has its own [`sums`].

mod open_poll;
mod stacks;
mod sums;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use stackspy_model::Recording;
use stackspy_process::threads::{LONGEST_SLEEP, OwnThread, leave_hosts_descriptors};
use stackspy_process::{Generation, Latch, ProcessLock};
use stackspy_stacks::tasks::{polls, tokio_tasks};

use self::watch::{LogId, Watch};

/// The time between two looks, while futures are polled.
const LOOK_EVERY: Duration = Duration::from_millis(5);
/// After this long without a poll, the thread sleeps until the next one begins.
const IDLE_AFTER: Duration = Duration::from_millis(100);

struct RunningWatch {
    watch: Watch,
    alarm: Arc<Latch<()>>,
    thread: OwnThread,
}

/// The watch, while there is a log.
static WATCH: ProcessLock<Option<RunningWatch>> = ProcessLock::new();

/// Collects the long polls of all threads. Make, use and drop it inside stackspy's own work.
pub struct PollLog {
    id: LogId,
    generation: Generation,
}

impl PollLog {
    /// A log of the polls of tokio's tasks; `None` if the program has none.
    pub(crate) fn of_tokio_tasks() -> Option<Self> {
        tokio_tasks::intercept_polls().then(Self::start)?
    }

    /// A log of the polls of tokio's tasks and of tracked futures; `None` if no thread is to be had.
    pub fn start() -> Option<Self> {
        tokio_tasks::intercept_polls();
        let mut running = WATCH.lock();
        if running.is_none() {
            let (watch, alarm) = (Watch::new()?, Latch::new());
            let own_alarm = Arc::clone(&alarm);
            let thread = OwnThread::spawn(move |thread| keep_watch(thread, &own_alarm)).ok()?;
            *running = Some(RunningWatch { watch, alarm, thread });
        }
        Some(Self { id: running.as_mut()?.watch.add_log(), generation: Generation::current() })
    }

    /// In a forked child, the watch is not this log's.
    fn with_watch<T>(&self, work: impl FnOnce(&mut Watch) -> T) -> Option<T> {
        let mut running = WATCH.lock();
        running.as_mut().filter(|_| self.generation.is_current()).map(|it| work(&mut it.watch))
    }

    /// Pauses or resumes.
    pub fn set_collecting(&self, collecting: bool) {
        self.with_watch(|watch| watch.set_collecting(self.id, collecting));
    }

    pub(crate) fn clear(&self) {
        self.with_watch(|watch| watch.clear(self.id));
    }

    /// Gives a recording the polls so far, if any was timed.
    pub fn add_to(&self, recording: &mut Recording) {
        if let Some(Some(sums)) = self.with_watch(|watch| watch.snapshot(self.id)) {
            sums.add_to(recording);
        }
    }
}

impl Drop for PollLog {
    fn drop(&mut self) {
        let unused = {
            let mut running = WATCH.lock();
            let is_last = |it: &mut RunningWatch| it.watch.remove_log(self.id) == 0;
            let unused = running.take_if(|it| self.generation.is_current() && is_last(it));
            unused.map(|RunningWatch { alarm, thread, .. }| (alarm, thread))
        };
        if let Some((alarm, thread)) = unused {
            alarm.put(());
            thread.join();
        }
    }
}

fn keep_watch(thread: &OwnThread, alarm: &Arc<Latch<()>>) {
    // SAFETY: The thread uses only files in `/proc` that it opens itself.
    let _ = unsafe { leave_hosts_descriptors() };
    let (mut last_poll, mut last_check) = (Instant::now(), Instant::now());
    loop {
        let is_idle = last_poll.elapsed() >= IDLE_AFTER;
        // The alarm is set before the last look, so that no poll begins unseen by both.
        if is_idle {
            polls::ring_at_next_poll(alarm);
        }
        let has_seen_poll = match &mut *WATCH.lock() {
            Some(running) if Arc::ptr_eq(&running.alarm, alarm) => running.watch.look(),
            _ => return,
        };
        if has_seen_poll {
            last_poll = Instant::now();
        }
        alarm.take_within(if is_idle && !has_seen_poll { LONGEST_SLEEP } else { LOOK_EVERY });
        if last_check.elapsed() >= LONGEST_SLEEP {
            last_check = Instant::now();
            if thread.must_end() {
                return;
            }
        }
    }
}
