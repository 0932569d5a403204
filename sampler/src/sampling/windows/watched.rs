//! Samples one thread. A sample stands for the wall time until the next look at its thread.
//!
//! The longer a thread has waited, the more rarely it is suspended. In between, its clocks tell if it
//! has woken. Times are in nanoseconds.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use stackspy_model::WaitKind;
use stackspy_process::lock;
use stackspy_process::threads::{CpuTimes, HostThread};
use stackspy_stacks::unwind::suspended::{SuspendedStack, SuspendedWalker};

use super::clocks::wall_time;
use super::system_calls::{Activity, SystemCalls};
use crate::sampling::coarse_clock::{CpuShares, TICK};
use crate::sampling::collector::Collector;
use crate::sampling::next_look::{interval_after, on_grid};
use crate::sampling::samples::SuspendedSample;

/// A system call in which the thread's clocks stand still for this long is blocked.
const BLOCKED_AFTER: u64 = 2 * TICK;

/// What the watching of all threads shares.
pub(super) struct Watcher {
    pub(super) collector: Arc<Mutex<Collector>>,
    pub(super) walker: SuspendedWalker,
    pub(super) calls: SystemCalls,
    pub(super) period: u64,
    pub(super) is_wall: bool,
}

/// What the last look has found.
struct Latest {
    sample: SuspendedSample,
    activity: Activity,
    /// Whether the sample is yet to get any time.
    is_new: bool,
    /// Since when the thread has had this stack and these clocks.
    unchanged_since: u64,
}

pub(super) struct Watched {
    thread: HostThread,
    name: Arc<str>,
    looks: u64,
    latest: Option<Latest>,
    /// The wall time up to which samples have been given their time.
    charged_until: u64,
    times: CpuTimes,
    shares: CpuShares<SuspendedSample>,
    next_look: u64,
    /// When the thread's clocks are to be read next.
    pub(super) next_check: u64,
    pub(super) is_idle: bool,
    pub(super) has_ended: bool,
}

impl Watched {
    /// Watches a thread from now on. Its CPU time counts from the reading `times`.
    pub(super) fn new(thread: HostThread, times: CpuTimes) -> Self {
        Self {
            thread,
            name: Arc::default(),
            looks: 0,
            latest: None,
            charged_until: wall_time(),
            times,
            shares: CpuShares::new(),
            next_look: 0,
            next_check: 0,
            is_idle: false,
            has_ended: false,
        }
    }

    /// Reads the thread's clocks, and looks at it if they have moved or its time has come.
    pub(super) fn check(&mut self, watcher: &mut Watcher) {
        let (now, times) = (wall_time(), self.thread.times().unwrap_or(self.times));
        if now >= self.next_look || times != self.times {
            self.look(watcher, times);
        }
        self.next_check = self.next_look.min(on_grid(now, TICK.max(watcher.period)));
    }

    /// Gives out the time so far. `is_caller` says that the thread has stopped to wait for us.
    pub(super) fn catch_up(&mut self, watcher: &mut Watcher, is_caller: bool) {
        let times = self.thread.times().unwrap_or(self.times);
        if is_caller {
            (self.next_look, self.next_check, self.is_idle) = (0, 0, false);
        } else if self.latest.is_none() || times != self.times {
            self.look(watcher, times);
        }
        self.charge(watcher, wall_time(), times);
    }

    fn look(&mut self, watcher: &mut Watcher, times: CpuTimes) {
        let found = watcher.walker.walk(&self.thread);
        let (now, has_run) = (wall_time(), times != self.times);
        match found {
            Some(found) => {
                // What an idle thread has run since the last look belongs to its new stack.
                let ran =
                    if self.is_idle { times.total().saturating_sub(self.times.total()) } else { 0 };
                self.charge(watcher, now.saturating_sub(ran).max(self.charged_until), times);
                self.note(found, watcher, now, has_run);
            }
            None if self.thread.has_ended() => {
                // The thread has ended at some time since the last look.
                self.charge(watcher, self.charged_until.midpoint(now), times);
                self.has_ended = true;
            }
            None => _ = lock(&watcher.collector).route.inbox.lost.fetch_add(1, Relaxed),
        }
        let waiting = self.latest.as_ref().filter(|it| it.activity != Activity::InProgram);
        let waited = waiting.map_or(0, |latest| now - latest.unchanged_since);
        let interval = interval_after(waited, watcher.period);
        self.next_look = on_grid(now, interval);
        self.is_idle = interval > watcher.period;
    }

    fn note(&mut self, found: SuspendedStack, watcher: &Watcher, now: u64, has_run: bool) {
        // A thread names itself soon after its start, and seldom later.
        if self.looks == 0 || self.looks.is_power_of_two() || self.looks.is_multiple_of(64) {
            self.name = self.thread.name().into();
        }
        self.looks += 1;
        let same = self.latest.as_ref().filter(|it| !has_run && it.sample.stack == found.frames);
        let unchanged_since = same.map_or(now, |latest| latest.unchanged_since);
        let activity = match watcher.calls.activity(&found) {
            Activity::InCall(kind) if now - unchanged_since > BLOCKED_AFTER => {
                self.shares.forget_calls();
                Activity::Waiting(kind.unwrap_or(WaitKind::Other))
            }
            activity => activity,
        };
        let wait = match activity {
            Activity::Waiting(kind) => Some(kind),
            Activity::InCall(kind) => kind.filter(|_| watcher.is_wall),
            Activity::InProgram => None,
        };
        let sample = SuspendedSample {
            thread: self.name.clone(),
            stack: found.frames,
            labels: found.labels,
            wait,
            is_in_kernel: wait.is_none() && activity != Activity::InProgram,
        };
        self.latest = Some(Latest { sample, activity, is_new: true, unchanged_since });
    }

    /// Gives the latest sample the wall time until `now`, and on the CPU clock its share of `times`.
    fn charge(&mut self, watcher: &Watcher, now: u64, times: CpuTimes) {
        let before = std::mem::replace(&mut self.times, times);
        let mut collector = lock(&watcher.collector);
        if let Some(Latest { sample, activity, is_new, .. }) = &mut self.latest {
            let time = now - std::mem::replace(&mut self.charged_until, now);
            let is_new = std::mem::take(is_new);
            match activity {
                _ if watcher.is_wall => collector.add_suspended(sample, time, is_new),
                Activity::InProgram if is_new => self.shares.add_in_program(sample.clone(), time),
                Activity::InCall(_) if is_new => self.shares.add_in_call(sample.clone(), time),
                _ => {}
            }
        }
        let gained =
            (times.user.saturating_sub(before.user), times.kernel.saturating_sub(before.kernel));
        self.shares.settle(gained, |sample, time| collector.add_suspended(&sample, time, true));
    }
}
