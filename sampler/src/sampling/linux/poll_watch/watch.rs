//! Looks at the threads that poll futures, and hands their long polls to the logs.
//!
//! Times are in ticks unless a name says otherwise.

use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::polls::{LONG_POLL, PollTimes};
use stackspy_process::os::{TickRate, ticks};
use stackspy_stacks::tasks::polls::{self, EndedPoll, Poller};

use super::open_poll::{Cause, Moment, OpenPoll, Position};
use super::stacks::StackTaker;
use super::sums::PollSums;
use crate::sampling::linux::threads;
use crate::sampling::linux::timer::Timer;

/// A poll is looked at once it has lasted this many nanoseconds.
const FIRST_LOOK_AT: u64 = 3_000_000;
/// A long poll stays with its thread for this many nanoseconds, since the futures that it has kept
/// waiting are charged to it only when they run.
const SETTLES_AFTER: u64 = 10_000_000_000;
const MOST_UNSETTLED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LogId(u64);

#[derive(Clone, Default)]
struct Log {
    sums: PollSums,
    /// When the log last began to collect, and how many polls had begun then; `None` while it is paused.
    resumed: Option<(u64, u64)>,
    /// For how long the log had collected before that.
    earlier_ticks: u64,
}

/// A long poll, as logs take it.
struct Judged<'a> {
    poll: EndedPoll,
    cause: Option<&'a Cause>,
    is_unfinished: bool,
}

impl Log {
    fn add(&mut self, Judged { poll, cause, is_unfinished }: &Judged, tick: f64) {
        let Some((since, _)) = self.resumed.filter(|&(since, _)| poll.began >= since) else {
            return;
        };
        let Some(Cause { position, share_alone }) = cause else {
            self.sums.counts.preempted += 1;
            return;
        };
        let nanoseconds = |ticks: u64| (ticks as f64 * tick) as u64;
        let length = nanoseconds(poll.ended.saturating_sub(poll.began));
        // While other polls began, some thread was looking for events, and no wake was held back.
        let late_wakes = if *share_alone > 0.5 { poll.late_wakes } else { 0 };
        let times = PollTimes {
            count: 1,
            unfinished: u64::from(*is_unfinished),
            total_ns: length,
            longest_ns: length,
            alone_ns: (length as f64 * share_alone) as u64,
            delay_ns: nanoseconds(poll.delay.saturating_add(late_wakes)),
        };
        let at = self.earlier_ticks + poll.ended.saturating_sub(since);
        self.sums.add(position, nanoseconds(at), times);
    }
}

struct PresentPoll {
    began: u64,
    seen: OpenPoll,
    /// The timer that takes the thread's stacks, once the thread has been found running.
    timer: Option<Timer>,
}

struct WatchedThread {
    poller: Arc<Poller>,
    present: Option<PresentPoll>,
    /// The causes of the poller's ended polls, by their beginnings.
    causes: HashMap<u64, Cause>,
}

impl WatchedThread {
    fn ended_poll(&self, began: u64) -> Option<EndedPoll> {
        self.poller.ended().iter().rfind(|poll| poll.began == began).copied()
    }

    /// Gives the present poll a sample, unless that was taken after the poll's end.
    fn add_sample(&mut self, cpu_time_ns: u64, position: Position) {
        let ended = self.present.as_ref().and_then(|present| self.ended_poll(present.began));
        if let Some(present) = &mut self.present
            && ended.is_none_or(|poll| cpu_time_ns <= poll.cpu_time_ns)
        {
            present.seen.add_sample(position);
        }
    }

    /// Judges the present poll, if it has ended.
    fn close_ended(&mut self, tick: f64) {
        let now_polling = self.poller.present_poll();
        if let Some(present) = self.present.take_if(|it| Some(it.began) != now_polling)
            && let Some(poll) = self.ended_poll(present.began)
            && let Some(cause) = present.seen.cause(end_of(&poll, tick))
        {
            self.causes.insert(poll.began, cause);
        }
    }

    /// Looks at the thread's poll, and says whether it is in one.
    fn look(&mut self, stacks: &mut StackTaker, have_others_begun: bool, tick: f64) -> bool {
        let (Some(began), thread) = (self.poller.present_poll(), self.poller.thread) else {
            return false;
        };
        let age = (ticks().saturating_sub(began) as f64 * tick) as u64;
        let is_new = self.present.is_none();
        if age < FIRST_LOOK_AT || self.present.as_ref().is_some_and(|it| it.began != began) {
            return true;
        }
        let Some(cpu_time) = threads::cpu_time(thread) else { return false };
        let now = Moment { age, cpu_time };
        let first = || PresentPoll { began, seen: OpenPoll::new(now), timer: None };
        let PresentPoll { seen, timer, .. } = self.present.get_or_insert_with(first);
        let has_moved = is_new || seen.has_run(now);
        seen.advance(now, have_others_begun);
        if has_moved {
            let blocked_at = stacks.if_blocked(thread, cpu_time);
            seen.blocked_at = blocked_at.filter(|_| self.poller.present_poll() == Some(began));
            if seen.blocked_at.is_none() && timer.is_none() {
                *timer = stacks.start_timer(thread);
            }
        }
        true
    }

    /// Visits the long polls that no log has yet, the present one included.
    fn visit_unsettled(&self, tick: f64, mut visit: impl FnMut(&Judged)) {
        let ended = self.poller.ended().clone();
        let present = self.present.as_ref();
        // A poll may have ended a moment ago, and is then judged here.
        let is_present = |poll: &EndedPoll| present.is_some_and(|it| it.began == poll.began);
        for &poll in ended.iter().filter(|poll| !is_present(poll)) {
            visit(&Judged { poll, cause: self.causes.get(&poll.began), is_unfinished: false });
        }
        let Some(PresentPoll { began, seen, .. }) = present else { return };
        let just_ended = ended.iter().copied().find(is_present);
        let so_far = || {
            let (ended, cpu_time_ns) = (ticks(), threads::cpu_time(self.poller.thread)?);
            let poll = EndedPoll { began: *began, ended, cpu_time_ns, delay: 0, late_wakes: 0 };
            (self.poller.present_poll() == Some(*began)).then_some(poll)
        };
        if let Some(poll) = just_ended.or_else(so_far)
            && let Some(cause) = seen.clone().cause(end_of(&poll, tick))
        {
            visit(&Judged { poll, cause: Some(&cause), is_unfinished: just_ended.is_none() });
        }
    }

    /// Takes out the ended polls whose cost to others is known by now.
    fn settle(&mut self, has_ended: bool, tick: f64, mut visit: impl FnMut(&Judged)) {
        let is_old = |poll: &EndedPoll| {
            has_ended || (ticks().saturating_sub(poll.ended) as f64 * tick) as u64 > SETTLES_AFTER
        };
        loop {
            let mut ended = self.poller.ended();
            let is_crowded = ended.len() > MOST_UNSETTLED;
            let Some(poll) = ended.pop_front_if(|poll| is_crowded || is_old(poll)) else { return };
            drop(ended);
            let cause = self.causes.remove(&poll.began);
            visit(&Judged { poll, cause: cause.as_ref(), is_unfinished: false });
        }
    }
}

fn end_of(poll: &EndedPoll, tick: f64) -> Moment {
    let age = (poll.ended.saturating_sub(poll.began) as f64 * tick) as u64;
    Moment { age, cpu_time: poll.cpu_time_ns }
}

pub(super) struct Watch {
    /// This field is declared first, so that the timers are gone before their inbox.
    threads: Vec<WatchedThread>,
    stacks: StackTaker,
    rate: TickRate,
    logs: HashMap<LogId, Log>,
    logs_added: u64,
    /// The polls of the threads that have ended.
    past_polls: u64,
    polls_at_last_look: u64,
}

impl Watch {
    /// Call this on a thread of the host's.
    pub(super) fn new() -> Option<Self> {
        let (threads, logs, logs_added, past_polls, polls_at_last_look) = Default::default();
        let (rate, stacks) = (TickRate::start(), StackTaker::new()?);
        Some(Self { threads, stacks, rate, logs, logs_added, past_polls, polls_at_last_look })
    }

    pub(super) fn add_log(&mut self) -> LogId {
        self.logs_added += 1;
        let id = LogId(self.logs_added);
        self.logs.insert(id, Log::default());
        self.set_collecting(id, true);
        id
    }

    /// Removes a log, and returns how many are left.
    pub(super) fn remove_log(&mut self, id: LogId) -> usize {
        self.logs.remove(&id);
        self.switch_timing();
        self.logs.len()
    }

    pub(super) fn set_collecting(&mut self, id: LogId, collecting: bool) {
        let Some(mut log) = self.with_unsettled(id) else { return };
        let now = ticks();
        if let Some((since, _)) = log.resumed.filter(|_| !collecting) {
            (log.resumed, log.earlier_ticks) =
                (None, log.earlier_ticks + now.saturating_sub(since));
            self.logs.insert(id, log);
        } else if log.resumed.is_none() && collecting {
            self.logs.insert(id, Log { resumed: Some((now, self.all_polls())), ..log });
        }
        self.switch_timing();
    }

    pub(super) fn clear(&mut self, id: LogId) {
        let was_collecting = self.logs.insert(id, Log::default()).and_then(|log| log.resumed);
        self.set_collecting(id, was_collecting.is_some());
    }

    /// A log's sums; `None` if no poll has been timed for it.
    pub(super) fn snapshot(&mut self, id: LogId) -> Option<PollSums> {
        self.with_unsettled(id).map(|log| log.sums).filter(|sums| sums.counts.timed > 0)
    }

    /// A copy of a log, with the polls that have not been handed to it yet.
    fn with_unsettled(&mut self, id: LogId) -> Option<Log> {
        let tick = self.catch_up();
        let mut log = self.logs.get(&id)?.clone();
        for thread in &self.threads {
            thread.visit_unsettled(tick, |poll| log.add(poll, tick));
        }
        if let Some((_, polls_before)) = log.resumed {
            log.sums.counts.timed += self.all_polls() - polls_before;
        }
        Some(log)
    }

    fn is_collecting(&self) -> bool {
        self.logs.values().any(|log| log.resumed.is_some())
    }

    fn switch_timing(&mut self) {
        let least_long = (LONG_POLL.as_nanos() as f64 / self.rate.nanoseconds()) as u64;
        polls::set_least_long(self.is_collecting().then_some(least_long));
        if !self.is_collecting() {
            self.threads.iter_mut().for_each(|thread| thread.present = None);
        }
    }

    fn all_polls(&self) -> u64 {
        self.past_polls + self.threads.iter().map(|thread| thread.poller.polls()).sum::<u64>()
    }

    /// Takes in new threads, samples and ended polls. It returns the nanoseconds of a tick.
    fn catch_up(&mut self) -> f64 {
        let tick = self.rate.nanoseconds();
        let new = polls::take_new_pollers();
        let watched = |poller| WatchedThread { poller, present: None, causes: HashMap::new() };
        self.threads.extend(new.into_iter().map(watched));
        self.stacks.drain(|id, cpu_time_ns, position| {
            if let Some(thread) = self.threads.iter_mut().rfind(|it| it.poller.thread == id) {
                thread.add_sample(cpu_time_ns, position);
            }
        });
        self.threads.iter_mut().for_each(|thread| thread.close_ended(tick));
        tick
    }

    /// Looks at all threads, and says whether any has been in a poll since the last look.
    pub(super) fn look(&mut self) -> bool {
        self.switch_timing();
        let (tick, is_collecting) = (self.catch_up(), self.is_collecting());
        let all_polls = self.all_polls();
        let have_begun = std::mem::replace(&mut self.polls_at_last_look, all_polls) != all_polls;
        let mut is_any_polling = false;
        self.threads.retain_mut(|thread| {
            is_any_polling |= is_collecting && thread.look(&mut self.stacks, have_begun, tick);
            let has_ended = thread.poller.has_ended() && thread.present.is_none();
            thread.settle(has_ended, tick, |poll| {
                self.logs.values_mut().for_each(|log| log.add(poll, tick));
            });
            if has_ended {
                self.past_polls += thread.poller.polls();
            }
            !has_ended
        });
        have_begun || is_any_polling
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        polls::give_back(self.threads.drain(..).map(|thread| thread.poller));
    }
}
