//! Lets another thread see that a poll takes long, and keeps the long polls that have ended.
//!
//! Only a thread's outermost poll is timed: that of tokio's task, or else of a wrapped future.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use stackspy_process::os::{self, ThreadExit, ticks};
use stackspy_process::threads::{self, ThreadId};
use stackspy_process::{Generation, Latch, Locked, ProcessLock, gate, lock};

/// A thread keeps no more long polls than this, even if nothing takes them.
const MOST_ENDED: usize = 4096;
/// A wake was held back if it comes within one part in this many of a long poll's least length.
const PARTS_FOR_LATE_WAKE: u64 = 5;

/// A long poll that has ended.
#[derive(Clone, Copy, Debug)]
pub struct EndedPoll {
    /// When the poll began, which also identifies it.
    pub began: u64,
    /// When the poll ended.
    pub ended: u64,
    /// The thread's CPU clock at the end, in nanoseconds.
    pub cpu_time_ns: u64,
    /// For how long woken futures waited for this thread.
    pub delay: u64,
    /// For how long those futures waited that this thread woke right after the poll. Their event may
    /// have come at any time during it, if nothing else was looking for events.
    pub late_wakes: u64,
}

/// A thread that polls futures.
#[repr(align(128))]
pub struct Poller {
    /// The thread's id.
    pub thread: ThreadId,
    generation: Generation,
    began: AtomicU64,
    polls: AtomicU64,
    ended: Mutex<VecDeque<EndedPoll>>,
    has_ended: AtomicBool,
}

impl Poller {
    /// When the present poll began. A long poll that is no longer present is among the
    /// [ended](Self::ended) ones.
    pub fn present_poll(&self) -> Option<u64> {
        Some(self.began.load(Acquire)).filter(|&began| began != 0)
    }

    /// Whether the thread has ended.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Acquire)
    }

    /// How many polls have begun.
    pub fn polls(&self) -> u64 {
        self.polls.load(Relaxed)
    }

    /// The long polls that have ended, oldest first. The watcher takes them out.
    pub fn ended(&self) -> Locked<'_, VecDeque<EndedPoll>> {
        lock(&self.ended)
    }
}

#[derive(Default)]
struct Pollers {
    unwatched: Vec<Arc<Poller>>,
    /// What the watcher waits on.
    alarm: Option<Arc<Latch<()>>>,
}

static POLLERS: ProcessLock<Pollers> = ProcessLock::new();
/// The ticks from which on a poll is long; 0 while polls are not timed.
static LONG_TICKS: AtomicU64 = AtomicU64::new(0);
static WATCHER_SLEEPS: AtomicBool = AtomicBool::new(false);

/// Times all polls from now on, or none.
pub fn set_least_long(ticks: Option<u64>) {
    LONG_TICKS.store(ticks.unwrap_or(0), Relaxed);
}

/// Has the next poll that begins ring the alarm.
pub fn ring_at_next_poll(alarm: &Arc<Latch<()>>) {
    POLLERS.lock().alarm = Some(alarm.clone());
    WATCHER_SLEEPS.store(true, Relaxed);
}

/// The threads that have polled a future, and that the watcher does not have yet.
pub fn take_new_pollers() -> Vec<Arc<Poller>> {
    std::mem::take(&mut POLLERS.lock().unwatched)
}

/// Keeps the threads of a watcher that ends for the next one.
pub fn give_back(pollers: impl Iterator<Item = Arc<Poller>>) {
    let mut all = POLLERS.lock();
    all.unwatched.extend(pollers);
    all.unwatched.retain(|poller| !poller.has_ended());
}

struct PollingThread {
    /// `THREAD_EXIT` drops the poller, since registering a destructor would take the loader's lock.
    poller: ManuallyDrop<RefCell<Option<Arc<Poller>>>>,
    /// When the thread's last long poll ended.
    last_long_end: Cell<u64>,
}

thread_local! {
    static THREAD: PollingThread = const {
        PollingThread { poller: ManuallyDrop::new(RefCell::new(None)), last_long_end: Cell::new(0) }
    };
}

static THREAD_EXIT: ThreadExit = ThreadExit::new(|| {
    let _own_work = gate::own_work();
    if let Some(own) = THREAD.with(|thread| thread.poller.take()) {
        own.has_ended.store(true, Release);
    }
});

/// Lends this thread's poller to `read`; `None` if it has none, or only that of its parent process.
#[inline]
fn with_poller<T>(read: impl FnOnce(&Poller) -> T) -> Option<T> {
    THREAD.with(|thread| {
        let poller = thread.poller.try_borrow().ok()?;
        poller.as_deref().filter(|poller| poller.generation.is_current()).map(read)
    })
}

#[cold]
fn add_poller() {
    let mut pollers = POLLERS.lock();
    THREAD_EXIT.arm();
    let (thread, generation) = (threads::current(), Generation::current());
    let (began, polls, ended, has_ended) = Default::default();
    let poller = Arc::new(Poller { thread, generation, began, polls, ended, has_ended });
    pollers.unwatched.push(poller.clone());
    THREAD.with(|thread| thread.poller.replace(Some(poller)));
}

#[cold]
fn wake_watcher() {
    if WATCHER_SLEEPS.swap(false, Relaxed) {
        POLLERS.lock().alarm.iter().for_each(|alarm| alarm.put(()));
    }
}

/// A poll that is timed until this is dropped.
pub(super) struct TimedPoll {
    began: u64,
}

#[inline]
pub(super) fn are_timed() -> bool {
    LONG_TICKS.load(Relaxed) != 0
}

/// Begins to time a poll; `None` if polls are not timed, or if this one is inside another.
#[inline]
pub(super) fn begin(now: u64) -> Option<TimedPoll> {
    if !are_timed() || gate::is_own_work() {
        return None;
    }
    let mark = |poller: &Poller| {
        let is_outermost = poller.began.load(Relaxed) == 0;
        if is_outermost {
            poller.polls.store(poller.polls() + 1, Relaxed);
            poller.began.store(now, Release);
        }
        is_outermost
    };
    let is_outermost = with_poller(mark).or_else(|| {
        add_poller();
        with_poller(mark)
    });
    if WATCHER_SLEEPS.load(Relaxed) {
        wake_watcher();
    }
    is_outermost?.then(|| TimedPoll { began: now })
}

impl TimedPoll {
    #[cold]
    fn keep(&self, poller: &Poller, ended: u64) {
        let cpu_time_ns = os::thread_cpu_time().unwrap_or_default().as_nanos() as u64;
        let mut kept = poller.ended();
        if kept.len() < MOST_ENDED {
            let began = self.began;
            kept.push_back(EndedPoll { began, ended, cpu_time_ns, delay: 0, late_wakes: 0 });
        }
        THREAD.with(|thread| thread.last_long_end.set(ended));
    }
}

impl Drop for TimedPoll {
    #[inline]
    fn drop(&mut self) {
        with_poller(|poller| {
            let (now, least_long) = (ticks(), LONG_TICKS.load(Relaxed));
            // A poll on a fiber may end on another thread, and one may have begun before a fork.
            let is_present = poller.began.load(Relaxed) == self.began;
            if is_present && least_long != 0 && now.saturating_sub(self.began) >= least_long {
                self.keep(poller, now);
            }
            poller.began.store(0, Release);
        });
    }
}

/// Gives each of this thread's long polls after `since` its part of the time from then on.
#[cold]
fn charge(since: u64, sum: fn(&mut EndedPoll) -> &mut u64) {
    with_poller(|poller| {
        for poll in poller.ended().iter_mut().rev().take_while(|poll| poll.ended > since) {
            let overlap = poll.ended - poll.began.max(since);
            *sum(poll) = sum(poll).saturating_add(overlap);
        }
    });
}

/// Notes that this thread polls a future that has been ready since then.
#[inline]
pub(super) fn charge_delay(ready_since: u64) {
    if ready_since < THREAD.with(|thread| thread.last_long_end.get()) {
        charge(ready_since, |poll| &mut poll.delay);
    }
}

/// Notes that this thread wakes a future. If it does so just after a long poll, and outside any other,
/// it is a runtime that has not looked at its timers and sockets meanwhile.
#[inline]
pub(super) fn charge_late_wake(suspended_since: u64, now: u64) {
    let last_long_end = THREAD.with(|thread| thread.last_long_end.get());
    if suspended_since < last_long_end
        && now.saturating_sub(last_long_end) < LONG_TICKS.load(Relaxed) / PARTS_FOR_LATE_WAKE
        && with_poller(Poller::present_poll) == Some(None)
    {
        charge(suspended_since, |poll| &mut poll.late_wakes);
    }
}
