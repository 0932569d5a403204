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

use super::perf::Perf;
use super::thread_starts::ThreadStarts;
use super::threads::{self, CpuTime};
use super::tick_signal::tick_signal;
use super::timer::Timer;
use super::{procfs, signals};
use crate::plan::PerfEvents;
use crate::sampling::collector::Collector;
use crate::sampling::notes::Note;
use crate::sampling::routes::Token;
use crate::sampling::source::RecordSource;
use crate::sampling::weights::Opening;

/// No kernel ticks faster than this many nanoseconds, so a timer with this period fires on every
/// tick.
const EVERY_TICK: u64 = 900_000;
/// No kernel ticks slower than this many nanoseconds.
const LONGEST_TICK: u64 = 10_000_000;

/// What sends a thread its signals.
enum SignalSource {
    Perf {
        _event: OwnedFd,
        /// The timer that finds the time in the kernel. A thread gets it in its first round.
        ticks: Option<Timer>,
    },
    Timer {
        _timer: Timer,
    },
    /// The thread gets no signals, since it blocks them or no timer could be had.
    Off,
}

struct Sampled {
    clock: SignalSource,
    /// The thread's CPU clock in the last round; `None` before its first.
    cpu_time: Option<u64>,
}

/// Whether a thread's time before it was found belongs to the profile.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Age {
    OlderThanClocks,
    Newborn,
}

/// The perf events and timers of one sampler. Dropping them stops the signals.
pub(super) struct Clocks {
    collector: Arc<Mutex<Collector>>,
    /// Opens perf events; `None` if the sampler keeps to timers.
    perf: Option<Perf>,
    period: u64,
    tick_token: Token,
    timer_token: Token,
    user_timer_token: Token,
    /// Whether timers may fire on ticks in the kernel.
    ticks_in_kernel: bool,
    threads: HashMap<ThreadId, Sampled>,
    /// Whether some thread is yet to have its first round.
    pub(super) has_new_threads: bool,
}

impl Clocks {
    /// `has_own_descriptors` must be true only on a thread with a table of its own.
    pub(super) fn new(
        collector: Arc<Mutex<Collector>>,
        has_own_descriptors: bool,
        ticks_in_kernel: bool,
    ) -> Self {
        let (choice, period, [tick_token, timer_token, user_timer_token]) = {
            let held = lock(&collector);
            let tokens =
                [RecordSource::SchedulerTick, RecordSource::CpuTimer, RecordSource::UserTimer]
                    .map(|by| held.route.token(by));
            (held.plan.perf_events, held.period, tokens)
        };
        let try_perf = || {
            if !has_own_descriptors {
                return Err(io::Error::other(
                    "the sampler gets no descriptor table of its own, which takes Linux 5.9 or \
                     the right to call `unshare`",
                ));
            }
            let perf = Perf::new(choice, tick_token)?;
            perf.thread_starts(threads::current()).map(|_| perf)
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
        Self {
            collector,
            perf,
            period,
            tick_token,
            timer_token,
            user_timer_token,
            ticks_in_kernel,
            threads,
            has_new_threads: false,
        }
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
            Err(_) if has_ended(thread) => (SignalSource::Off, Ok(())),
            Err(cause) => {
                let same_cause = io::Error::new(cause.kind(), cause.to_string());
                lock(&self.collector).notes.add(Note::NoTimer(same_cause));
                (SignalSource::Off, Err(cause))
            }
        };
        // One sample stands for a period, or for a tick.
        let most_credit = match clock {
            _ if age == Age::OlderThanClocks => 0,
            SignalSource::Perf { .. } => self.period,
            _ => self.period.max(LONGEST_TICK),
        };
        let (kernel_time, credit) = (threads::kernel_ticks(thread), cpu_time.min(most_credit));
        lock(&self.collector).open_account(thread, Opening { cpu_time, kernel_time, credit });
        self.threads.insert(thread, Sampled { clock, cpu_time: None });
        self.has_new_threads = true;
        result
    }

    fn clock_for(&mut self, thread: ThreadId) -> io::Result<SignalSource> {
        match self.perf.as_mut().map(|perf| perf.task_clock(thread, self.period)) {
            Some(Ok(_event)) => return Ok(SignalSource::Perf { _event, ticks: None }),
            Some(Err(cause)) if cause.raw_os_error() == Some(libc::ESRCH) => {
                return Ok(SignalSource::Off);
            }
            Some(Err(cause)) if !has_ended(thread) => {
                lock(&self.collector).notes.add(Note::SomeWithoutPerfEvents(cause));
            }
            _ => {}
        }
        Ok(SignalSource::Timer { _timer: self.timer_for(thread)? })
    }

    fn timer_for(&self, thread: ThreadId) -> io::Result<Timer> {
        match self.ticks_in_kernel {
            true => Timer::start(thread, CpuTime::Exact, self.period, self.timer_token),
            false => Timer::start(thread, CpuTime::UserTicks, self.period, self.user_timer_token),
        }
    }

    /// The timer that finds a thread's time in the kernel beside its perf event, if it may have one.
    fn ticks_for(&self, thread: ThreadId) -> Option<Timer> {
        let start = || Timer::start(thread, CpuTime::Ticks, EVERY_TICK, self.tick_token).ok();
        self.ticks_in_kernel.then(start)?
    }

    /// Lets timers fire on ticks in the kernel, or keeps them from it.
    pub(super) fn set_ticks_in_kernel(&mut self, ticks_in_kernel: bool) {
        if self.ticks_in_kernel == ticks_in_kernel {
            return;
        }
        self.ticks_in_kernel = ticks_in_kernel;
        let mut threads = std::mem::take(&mut self.threads);
        for (&thread, sampled) in &mut threads {
            match &mut sampled.clock {
                SignalSource::Perf { ticks, .. } => *ticks = self.ticks_for(thread),
                clock @ SignalSource::Timer { .. } => {
                    let timer = self.timer_for(thread);
                    *clock =
                        timer.map_or(SignalSource::Off, |_timer| SignalSource::Timer { _timer });
                }
                SignalSource::Off => {}
            }
        }
        self.threads = threads;
    }

    /// Starts the clocks anew. The signal may have changed, and the kernel may stop a timer whose
    /// signal has been ignored.
    pub(super) fn restart(&mut self, thread_starts: Option<&ThreadStarts>) {
        let mut stopped = Vec::new();
        for (&thread, sampled) in &mut self.threads {
            if !matches!(sampled.clock, SignalSource::Off) {
                sampled.clock = SignalSource::Off;
                stopped.push(thread);
            }
        }
        lock(&self.collector).drain();
        stopped.into_iter().for_each(|thread| self.attach_anew(thread, thread_starts));
    }

    fn attach_anew(&mut self, thread: ThreadId, thread_starts: Option<&ThreadStarts>) {
        self.forget(thread, thread_starts);
        let _ = self.attach(thread, Age::OlderThanClocks);
    }

    fn forget(&mut self, thread: ThreadId, thread_starts: Option<&ThreadStarts>) {
        self.threads.remove(&thread);
        thread_starts.inspect(|thread_starts| thread_starts.forget(thread));
        lock(&self.collector).accounts.close(thread);
    }

    /// Does the work of one round, and takes in the samples so far.
    pub(super) fn update_threads(&mut self, thread_starts: Option<&ThreadStarts>) {
        self.has_new_threads = false;
        let readings: Vec<_> = self.threads.keys().map(|&id| (id, threads::cpu_time(id))).collect();
        // The inbox is drained after the readings, so that a thread which has ended has no record
        // left.
        lock(&self.collector).drain();
        for (thread, cpu_time) in readings {
            match cpu_time {
                Some(cpu_time) => self.update_thread(thread, cpu_time, thread_starts),
                None => self.forget(thread, thread_starts),
            }
        }
    }

    fn update_thread(
        &mut self,
        thread: ThreadId,
        cpu_time: u64,
        thread_starts: Option<&ThreadStarts>,
    ) {
        let needs_ticks = |sampled: &Sampled| {
            sampled.cpu_time.is_none() && matches!(sampled.clock, SignalSource::Perf { .. })
        };
        let new_ticks =
            self.threads.get(&thread).is_some_and(needs_ticks).then(|| self.ticks_for(thread));
        let Some(sampled) = self.threads.get_mut(&thread) else { return };
        let before = sampled.cpu_time.replace(cpu_time);
        if before.is_none() {
            if let SignalSource::Perf { ticks, .. } = &mut sampled.clock {
                *ticks = new_ticks.flatten();
            }
            if let Some((thread_starts, perf)) = thread_starts.zip(self.perf.as_ref()) {
                thread_starts.watch(thread, || perf.thread_starts(thread));
            }
        }
        if before == Some(cpu_time) {
            return;
        }
        if matches!(sampled.clock, SignalSource::Off) {
            if before.is_some() && !procfs::blocks(thread, tick_signal()) {
                self.attach_anew(thread, thread_starts);
            }
            return;
        }
        let owed = lock(&self.collector).accounts.owed(thread, cpu_time);
        if owed > LONGEST_TICK + 2 * self.period && procfs::holds_back(thread, tick_signal()) {
            sampled.clock = SignalSource::Off;
            signals::discard_pending();
            lock(&self.collector).notes.add(Note::SignalBlocked);
        }
    }
}

/// A thread that is exiting still has a clock for a moment, but takes no event and no timer.
fn has_ended(thread: ThreadId) -> bool {
    threads::cpu_time(thread).is_none() || stackspy_process::threads::is_ended_main(thread)
}
