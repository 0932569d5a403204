//! Keeps a perf event or a timer on each sampled thread.
//!
//! Each thread has its own. A process-wide timer splits threads unfairly, and may wake one that
//! sleeps.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use hashbrown::HashMap;
use stackspy_model::Ticker;
use stackspy_process::lock;
use stackspy_process::threads::ThreadId;

use super::births::Births;
use super::perf::Perf;
use super::threads::{self, CpuTime};
use super::tick_signal::tick_signal;
use super::timer::Timer;
use super::{procfs, signals};
use crate::plan::PerfEvents;
use crate::sampling::collector::Collector;
use crate::sampling::notes::Note;
use crate::sampling::routes::Token;
use crate::sampling::source::Source;
use crate::sampling::weights::Opening;

/// No kernel ticks faster than this, so such a timer fires on every tick.
const EVERY_TICK: u64 = 900_000;
/// Nor slower than this.
const LONGEST_TICK: u64 = 10_000_000;

/// What sends a thread its signals.
enum Clock {
    Perf {
        _event: OwnedFd,
        /// Finds the time in the kernel. A thread gets it in its first round.
        ticks: Option<Timer>,
    },
    Timer {
        _timer: Timer,
    },
    /// Nothing does, since it blocks the signal or no timer could be had.
    Off,
}

struct Sampled {
    clock: Clock,
    /// Its CPU clock in the last round; `None` before its first.
    cpu_time: Option<u64>,
}

/// Whether a thread's time before it was found belongs to the profile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Age {
    OlderThanClocks,
    Newborn,
}

/// All that ticks for one sampler. Dropping it stops the signals.
pub(super) struct Clocks {
    collector: Arc<Mutex<Collector>>,
    /// `None` if the sampler keeps to timers.
    perf: Option<Perf>,
    period: u64,
    tick_token: Token,
    timer_token: Token,
    threads: HashMap<ThreadId, Sampled>,
    /// Whether some thread is yet to have its first round.
    pub(super) has_untended: bool,
}

impl Clocks {
    /// `has_own_descriptors` must be true only on a thread with a table of its own.
    pub(super) fn new(collector: Arc<Mutex<Collector>>, has_own_descriptors: bool) -> Self {
        let (choice, period, [tick_token, timer_token]) = {
            let held = lock(&collector);
            let tokens = [Source::SchedulerTick, Source::CpuTimer].map(|by| held.route.token(by));
            (held.plan.perf_events, held.period, tokens)
        };
        let try_perf = || {
            if !has_own_descriptors {
                return Err(io::Error::other("the sampler gets no descriptor table of its own"));
            }
            let perf = Perf::new(choice, tick_token)?;
            perf.births(threads::current()).map(|_| perf)
        };
        let tried = (choice != PerfEvents::Never).then(try_perf).transpose();
        let perf = tried.unwrap_or_else(|cause| {
            lock(&collector).notes.add(Note::NoPerfEvents(cause));
            None
        });
        if perf.is_some() {
            lock(&collector).ticker = Ticker::PerfEvents;
        }
        let threads = HashMap::new();
        Self { collector, perf, period, tick_token, timer_token, threads, has_untended: false }
    }

    pub(super) fn has_perf_events(&self) -> bool {
        self.perf.is_some()
    }

    /// Gives a thread a clock unless it has one. The error is also noted in the profile.
    pub(super) fn attach(&mut self, thread: ThreadId, age: Age) -> io::Result<()> {
        if self.threads.contains_key(&thread) {
            return Ok(());
        }
        let Some(cpu_time) = threads::cpu_time(thread) else { return Ok(()) };
        let (clock, result) = match self.clock_for(thread) {
            Ok(clock) => (clock, Ok(())),
            Err(_) if has_ended(thread) => (Clock::Off, Ok(())),
            Err(cause) => {
                let same_cause = io::Error::new(cause.kind(), cause.to_string());
                lock(&self.collector).notes.add(Note::NoTimer(same_cause));
                (Clock::Off, Err(cause))
            }
        };
        // One sample stands for a period, or for a tick.
        let most_credit = match clock {
            _ if age == Age::OlderThanClocks => 0,
            Clock::Perf { .. } => self.period,
            _ => self.period.max(LONGEST_TICK),
        };
        let (kernel_time, credit) = (threads::kernel_ticks(thread), cpu_time.min(most_credit));
        lock(&self.collector).open_account(thread, Opening { cpu_time, kernel_time, credit });
        self.threads.insert(thread, Sampled { clock, cpu_time: None });
        self.has_untended = true;
        result
    }

    fn clock_for(&mut self, thread: ThreadId) -> io::Result<Clock> {
        match self.perf.as_mut().map(|perf| perf.task_clock(thread, self.period)) {
            Some(Ok(_event)) => return Ok(Clock::Perf { _event, ticks: None }),
            Some(Err(cause)) if cause.raw_os_error() == Some(libc::ESRCH) => return Ok(Clock::Off),
            Some(Err(cause)) if !has_ended(thread) => {
                lock(&self.collector).notes.add(Note::SomeWithoutPerfEvents(cause));
            }
            _ => {}
        }
        let _timer = Timer::start(thread, CpuTime::Exact, self.period, self.timer_token)?;
        Ok(Clock::Timer { _timer })
    }

    /// Starts the clocks anew. The signal may have changed, and the kernel may stop a timer whose
    /// signal has been ignored.
    pub(super) fn restart(&mut self, births: Option<&Births>) {
        let mut stopped = Vec::new();
        for (&thread, sampled) in &mut self.threads {
            if !matches!(sampled.clock, Clock::Off) {
                sampled.clock = Clock::Off;
                stopped.push(thread);
            }
        }
        lock(&self.collector).drain();
        stopped.into_iter().for_each(|thread| self.attach_anew(thread, births));
    }

    fn attach_anew(&mut self, thread: ThreadId, births: Option<&Births>) {
        self.forget(thread, births);
        let _ = self.attach(thread, Age::OlderThanClocks);
    }

    fn forget(&mut self, thread: ThreadId, births: Option<&Births>) {
        self.threads.remove(&thread);
        births.inspect(|births| births.forget(thread));
        lock(&self.collector).accounts.close(thread);
    }

    /// The work of one round. It takes in the samples so far.
    pub(super) fn tend(&mut self, births: Option<&Births>) {
        self.has_untended = false;
        let readings: Vec<_> = self.threads.keys().map(|&id| (id, threads::cpu_time(id))).collect();
        // After the readings, so that a thread which has ended has no record left.
        lock(&self.collector).drain();
        for (thread, cpu_time) in readings {
            match cpu_time {
                Some(cpu_time) => self.tend_one(thread, cpu_time, births),
                None => self.forget(thread, births),
            }
        }
    }

    fn tend_one(&mut self, thread: ThreadId, cpu_time: u64, births: Option<&Births>) {
        let Some(sampled) = self.threads.get_mut(&thread) else { return };
        let before = sampled.cpu_time.replace(cpu_time);
        if before.is_none() {
            if let Clock::Perf { ticks, .. } = &mut sampled.clock {
                *ticks = Timer::start(thread, CpuTime::Ticks, EVERY_TICK, self.tick_token).ok();
            }
            if let Some((births, perf)) = births.zip(self.perf.as_ref()) {
                births.watch(thread, || perf.births(thread));
            }
        }
        if before == Some(cpu_time) {
            return;
        }
        if matches!(sampled.clock, Clock::Off) {
            if before.is_some() && !procfs::blocks(thread, tick_signal()) {
                self.attach_anew(thread, births);
            }
            return;
        }
        let owed = lock(&self.collector).accounts.owed(thread, cpu_time);
        if owed > LONGEST_TICK + 2 * self.period && procfs::holds_back(thread, tick_signal()) {
            sampled.clock = Clock::Off;
            signals::discard_pending();
            lock(&self.collector).notes.add(Note::SignalBlocked);
        }
    }
}

/// A thread that is exiting still has a clock for a moment, but takes no event and no timer.
fn has_ended(thread: ThreadId) -> bool {
    threads::cpu_time(thread).is_none() || stackspy_process::threads::is_ended_main(thread)
}
