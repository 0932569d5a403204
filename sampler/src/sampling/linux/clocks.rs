//! The timers and perf events that make threads take samples.
//!
//! Each thread has its own. A process-wide timer splits threads unfairly, and may wake one that
//! sleeps.

use std::io;
use std::time::Duration;

use hashbrown::HashMap;
use stackspy_report::model::{Extent, Kind, Ticker};

use super::perf::{self, TaskClock};
use super::signals;
use super::threads::{self, CpuTime, ThreadId};
use crate::builder::Plan;
use crate::sampling::routes::{Route, Source, Token};

/// The period is shortened by an irrational factor, so that work which repeats with just the
/// period asked for is sampled at every phase in turn.
const DETUNING: f64 = 0.961_803_398_875;

/// A POSIX timer that signals one thread.
struct Timer(usize);

impl Timer {
    fn start(
        clock: libc::clockid_t,
        thread: ThreadId,
        period: u64,
        token: Token,
    ) -> io::Result<Self> {
        let period = Duration::from_nanos(period);
        let period =
            libc::timespec { tv_sec: period.as_secs() as _, tv_nsec: period.subsec_nanos().into() };
        let times = libc::itimerspec { it_interval: period, it_value: period };
        let mut id: libc::timer_t = std::ptr::null_mut();
        // SAFETY: All zeros is a valid `sigevent`, and the other pointers are to valid values.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = thread;
            event.sigev_signo = signals::TIMER_SIGNAL;
            event.sigev_value.sival_ptr = token.word() as *mut _;
            if libc::timer_create(clock, &mut event, &mut id) != 0 {
                return Err(io::Error::last_os_error());
            }
            let timer = Self(id as usize);
            match libc::timer_settime(id, 0, &times, std::ptr::null_mut()) {
                0 => Ok(timer),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: The timer exists, and is deleted once.
        unsafe { libc::timer_delete(self.0 as libc::timer_t) };
    }
}

/// All that ticks for one sampler. Dropping it stops the signals.
pub(crate) struct Clocks {
    pub(crate) ticker: Ticker,
    /// Why the CPU clock has no perf events, unless the user chose that.
    pub(crate) perf_refusal: Option<String>,
    /// Nanoseconds.
    pub(crate) period: u64,
    token: Token,
    /// One for each thread that existed at the start. Its descendants share it.
    task_clocks: Vec<TaskClock>,
    timers: HashMap<ThreadId, Timer>,
}

impl Clocks {
    pub(crate) fn start(plan: &Plan, route: &Route, threads: &[ThreadId]) -> io::Result<Self> {
        let period = plan.period.mul_f64(DETUNING).as_nanos() as u64;
        let inherit = plan.blank.facts.extent != Extent::ThisThread;
        let open_all = || {
            perf::objection().map_or(Ok(()), |reason| Err(io::Error::other(reason)))?;
            signals::install(libc::SIGTRAP)?;
            let open =
                |&thread| TaskClock::open(thread, period, inherit, route.token(Source::Perf));
            threads.iter().map(open).filter(|opened| !has_ended(opened)).collect()
        };
        let (ticker, task_clocks, perf_refusal) = match plan.blank.facts.kind {
            Kind::Wall => (Ticker::WallTimers, Vec::new(), None),
            _ if !plan.may_use_perf => (Ticker::CpuTimers, Vec::new(), None),
            _ => match open_all() {
                Ok(task_clocks) => (Ticker::PerfEvents, task_clocks, None),
                Err::<_, io::Error>(cause) => {
                    (Ticker::CpuTimers, Vec::new(), Some(cause.to_string()))
                }
            },
        };
        let token = route.token(match ticker {
            Ticker::PerfEvents => Source::SchedulerTick,
            Ticker::CpuTimers => Source::CpuTimer,
            Ticker::WallTimers => Source::WallTimer,
        });
        let timers = HashMap::new();
        let mut clocks = Self { ticker, perf_refusal, period, token, task_clocks, timers };
        clocks.follow(threads)?;
        Ok(clocks)
    }

    pub(crate) fn stop(&mut self) {
        self.task_clocks.clear();
        self.timers.clear();
    }

    /// Gives each of the threads a timer, and takes away those of all others.
    pub(crate) fn follow(&mut self, threads: &[ThreadId]) -> io::Result<()> {
        let mut before = std::mem::take(&mut self.timers);
        let mut result = Ok(());
        for &thread in threads {
            match before.remove(&thread).map_or_else(|| self.timer_for(thread), Ok) {
                Ok(timer) => drop(self.timers.insert(thread, timer)),
                Err(_) if threads::name_of(thread).is_none() => {}
                Err(error) => result = Err(error),
            }
        }
        result
    }

    fn timer_for(&self, thread: ThreadId) -> io::Result<Timer> {
        /// No kernel ticks faster than this, so the timer fires on every tick.
        const EVERY_TICK: u64 = 900_000;
        let (clock, period) = match self.ticker {
            Ticker::PerfEvents => (CpuTime::Ticks.of(thread), EVERY_TICK),
            Ticker::CpuTimers => (CpuTime::Exact.of(thread), self.period),
            Ticker::WallTimers => (libc::CLOCK_MONOTONIC, self.period),
        };
        Timer::start(clock, thread, period, self.token)
    }
}

fn has_ended<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ESRCH))
}
