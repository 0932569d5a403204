//! Turns one future's polls, clones and wakes into waits.
//!
//! The time from the end of a poll to the first wake goes to the await whose waker was woken. The time
//! from there to the next poll is a wait for a worker. So each moment counts once, however many awaits
//! are pending. A poll without a wake, or after that of a waker left over from an earlier await, may
//! find the future where it was. The wait then goes on.

use super::sites::Site;
use super::sums::{ClassKey, RowKey, Sums, add_wait};
use super::thread::ThreadMark;
use super::wait::{Phase, Place, Wait, WrapSite};
use crate::labels::{LabelId, Nesting};

/// Stands for a task in the table, and is never used for another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct TaskId(pub(super) u64);

/// The await and the poll in which a waker was cloned.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Registration {
    place: Place,
    poll: u32,
}

/// The waker that was woken.
#[derive(Clone, Copy)]
pub(super) enum WakeSource {
    Await(Registration),
    /// The context's waker, or a shared clone. `here` is the caller, if that is inside some poll.
    Context {
        here: Option<Place>,
    },
}

/// What follows from a wake.
#[derive(Clone, Copy)]
pub(super) struct Woken {
    /// When the wait began, if this wake has ended that of an outermost future.
    pub(super) suspended_since: Option<u64>,
    /// The await, if a wrapped future is around this one.
    pub(super) place_for_outer: Option<Place>,
}

#[derive(Clone, Copy)]
pub(super) struct PollStart {
    pub(super) at: u64,
    pub(super) thread: ThreadMark,
    /// How many wrapped futures are around this one.
    pub(super) depth: u8,
    pub(super) nesting: Nesting,
    /// All the labels that the thread is inside.
    pub(super) labels: LabelId,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unpolled,
    InPoll(ThreadMark),
    Suspended,
}

#[derive(Clone, Copy)]
struct Wake {
    at: u64,
    place: Option<Place>,
    /// Whether the waker may be left over from an await that has ended.
    may_be_stale: bool,
}

/// A wait that has ended only if the future is found to have moved on.
#[derive(Clone, Copy)]
struct UndecidedWait {
    wait: Wait,
    ticks: u64,
    awaits_hash: u64,
}

/// The last use of a waker in the present poll.
#[derive(Clone, Copy, PartialEq)]
enum WakerUse {
    Cloned(Site),
    WokeEarlier(Site),
}

/// What is known of one wrapped future.
pub(super) struct Task {
    wrapped_at: WrapSite,
    /// When the future was wrapped, or else when it was found.
    born: u64,
    /// Whether the future has been followed since it was wrapped.
    is_whole: bool,
    depth: u8,
    labels: LabelId,
    nesting: Nesting,
    state: State,
    /// When the last poll ended.
    since: u64,
    /// The number of the last poll. It may wrap.
    poll: u32,
    /// Stands for the awaits that the last poll has reached; 0 if it has cloned no waker.
    awaits_hash: u64,
    last_use: Option<WakerUse>,
    /// The first wake since the last poll began.
    wake: Option<Wake>,
    undecided: Option<UndecidedWait>,
    /// The wakers that are held, oldest first, each with how often it was cloned.
    registrations: Vec<(Registration, u32)>,
    /// Where the shared clones were made, or the callers that those awaits have in common.
    shared_place: Option<Place>,
    /// The ticks of each wait so far.
    waits: Vec<(Wait, u64)>,
}

impl Task {
    pub(super) fn new(wrapped_at: WrapSite, labels: LabelId, now: u64) -> Self {
        Self {
            wrapped_at,
            born: now,
            is_whole: true,
            depth: 0,
            labels,
            nesting: Nesting { entered: labels, outer: LabelId::NONE },
            state: State::Unpolled,
            since: now,
            poll: 0,
            awaits_hash: 0,
            last_use: None,
            wake: None,
            undecided: None,
            registrations: Vec::new(),
            shared_place: None,
            waits: Vec::new(),
        }
    }

    /// The task of a future that was wrapped before anything was tracked.
    pub(super) fn found_in_poll(wrapped_at: WrapSite, now: u64) -> Self {
        Self { is_whole: false, ..Self::new(wrapped_at, LabelId::NONE, now) }
    }

    /// Becomes a new task, and keeps the memory of its lists.
    pub(super) fn reuse_for(&mut self, new: Self) {
        let Self { registrations, waits, .. } = std::mem::replace(self, new);
        (self.registrations, self.waits) = (registrations, waits);
        self.registrations.clear();
        self.waits.clear();
    }

    pub(super) fn born(&self) -> u64 {
        self.born
    }

    pub(super) fn is_whole(&self) -> bool {
        self.is_whole
    }

    /// The row that counts the future while it is alive.
    pub(super) fn present_row(&self) -> RowKey {
        let wait = match (self.state, self.wake) {
            (State::Unpolled, _) => self.wait_at(Phase::FirstPoll, None),
            (State::InPoll(_), _) => self.wait_at(Phase::InPoll, None),
            (State::Suspended, Some(wake)) => self.wait_at(Phase::Worker, wake.place),
            (State::Suspended, None) => self.pending_await(),
        };
        self.row(wait, None)
    }

    fn row(&self, wait: Wait, dropped_at: Option<Site>) -> RowKey {
        RowKey { wrapped_at: self.wrapped_at, wait, is_nested: self.depth > 0, dropped_at }
    }

    fn wait_at(&self, phase: Phase, place: Option<Place>) -> Wait {
        let labels = place.map_or(self.labels, |place| place.labels);
        Wait { phase, site: place.map(|place| place.site), earlier_site: None, labels }
    }

    /// The await that was reached last among those whose wakers are held.
    fn pending_await(&self) -> Wait {
        let newest_first = || self.registrations.iter().rev().map(|(it, _)| it);
        let of_last_poll = newest_first().filter(|it| it.poll == self.poll).map(|it| it.place);
        let mut places = of_last_poll.chain(self.shared_place);
        let last = places.next().or_else(|| Some(newest_first().next()?.place));
        Wait { earlier_site: places.next().map(|it| it.site), ..self.wait_at(Phase::Await, last) }
    }

    fn charge(&mut self, wait: Wait, ticks: u64, sums: &mut Sums) {
        // The outermost future has this time too.
        if self.depth == 0 {
            sums.add_wait(self.row(wait, None), ticks, 0);
        }
        add_wait(&mut self.waits, wait, ticks);
    }

    /// Ends the present wait, and returns since when the future has been ready to be polled.
    pub(super) fn begin_poll(&mut self, start: PollStart, sums: &mut Sums) -> u64 {
        let now = start.at.max(self.since);
        (self.depth, self.labels, self.nesting) = (start.depth, start.labels, start.nesting);
        let ready_since = match self.state {
            State::Unpolled if self.is_whole => {
                self.charge(self.wait_at(Phase::FirstPoll, None), now - self.born, sums);
                self.born
            }
            State::Unpolled | State::InPoll(_) => now,
            State::Suspended => self.end_suspension(now, sums),
        };
        (self.state, self.poll) = (State::InPoll(start.thread), self.poll.wrapping_add(1));
        (self.wake, self.last_use, self.awaits_hash) = (None, None, 0);
        ready_since
    }

    fn end_suspension(&mut self, now: u64, sums: &mut Sums) -> u64 {
        let woken_at = self.wake.map_or(now, |wake| wake.at.clamp(self.since, now));
        let ticks = woken_at - self.since + self.undecided.take().map_or(0, |it| it.ticks);
        let wait = match self.wake.and_then(|wake| wake.place) {
            Some(place) => self.wait_at(Phase::Await, Some(place)),
            None => self.pending_await(),
        };
        if self.wake.is_none_or(|wake| wake.may_be_stale) {
            self.undecided = Some(UndecidedWait { wait, ticks, awaits_hash: self.awaits_hash });
        } else if ticks > 0 {
            self.charge(wait, ticks, sums);
        }
        if self.wake.is_some() {
            self.charge(Wait { phase: Phase::Worker, ..wait }, now - woken_at, sums);
        }
        woken_at
    }

    /// Ends a poll after which the future is pending.
    pub(super) fn suspend(&mut self, now: u64, sums: &mut Sums) {
        (self.state, self.since) = (State::Suspended, now);
        if let Some(ended) = self.undecided.take_if(|it| it.awaits_hash != self.awaits_hash) {
            self.charge(ended.wait, ended.ticks, sums);
        }
    }

    /// Ends the poll after which the future is ready.
    pub(super) fn complete(&mut self, now: u64, sums: &mut Sums) {
        if let Some(ended) = self.undecided.take() {
            self.charge(ended.wait, ended.ticks, sums);
        }
        self.add_to_class(now, None, sums);
    }

    /// Ends a future that is dropped before it is ready.
    pub(super) fn abandon(&mut self, now: u64, dropped_at: Option<Site>, sums: &mut Sums) {
        let now = now.max(self.since);
        let (wait, ticks) = match (self.state, self.wake) {
            (State::Unpolled, _) => (self.wait_at(Phase::FirstPoll, None), now - self.born),
            // A runtime that shuts down wakes its timers and sockets before it drops their tasks.
            (_, Some(Wake { place: Some(place), .. })) => {
                (self.wait_at(Phase::Await, Some(place)), now - self.since)
            }
            _ => (self.pending_await(), now - self.since),
        };
        let ticks = ticks + self.undecided.map_or(0, |it| it.ticks);
        sums.add_wait(self.row(wait, dropped_at), ticks, now.saturating_sub(self.born));
        add_wait(&mut self.waits, wait, ticks);
        if self.state != State::Unpolled {
            self.add_to_class(now, dropped_at, sums);
        }
    }

    fn add_to_class(&self, now: u64, dropped_at: Option<Site>, sums: &mut Sums) {
        if self.is_whole {
            let elapsed = now.saturating_sub(self.born);
            let Self { wrapped_at, nesting, depth, .. } = *self;
            let length = ClassKey::length_of(elapsed);
            let key = ClassKey { wrapped_at, nesting, depth, length, dropped_at };
            sums.add_entry(key, elapsed, &self.waits);
        }
    }

    /// Notes that a thread clones the context's waker. It is `None` if the clone must be a shared one.
    pub(super) fn register(&mut self, thread: ThreadMark, place: Place) -> Option<Registration> {
        if self.state != State::InPoll(thread) {
            return None;
        }
        let (site, registration) = (place.site, Registration { place, poll: self.poll });
        self.awaits_hash = self.awaits_hash.wrapping_add(site.hash_value());
        self.note_use(WakerUse::Cloned(site));
        // A leaf that replaces its waker holds one from an earlier poll at most.
        let is_earlier =
            |(it, _): &&(Registration, u32)| it.place.site == site && it.poll != self.poll;
        if self.registrations.iter().filter(is_earlier).count() >= 2 {
            site.note_that_it_compares_wakers();
        }
        if site.compares_wakers() {
            let common = |other: Place| Place { site: other.site.common_callers(site), ..place };
            self.shared_place = Some(self.shared_place.map_or(place, common));
            return None;
        }
        match self.registrations.iter_mut().find(|(known, _)| *known == registration) {
            Some((_, clones)) => *clones += 1,
            None => self.registrations.push((registration, 1)),
        }
        Some(registration)
    }

    /// Recognises a leaf that wakes the waker which it replaces, in either order.
    fn note_use(&mut self, this: WakerUse) {
        use WakerUse::{Cloned, WokeEarlier};
        if let (Some(Cloned(one)), WokeEarlier(other)) | (Some(WokeEarlier(one)), Cloned(other)) =
            (self.last_use, this)
            && one == other
        {
            one.note_that_it_compares_wakers();
        }
        self.last_use = Some(this);
    }

    /// Notes that a waker of its own, with all its clones, is gone.
    pub(super) fn unregister(&mut self, registration: Registration) {
        if let Some(at) = self.registrations.iter().position(|(known, _)| *known == registration) {
            self.registrations[at].1 -= 1;
            if self.registrations[at].1 == 0 {
                self.registrations.remove(at);
            }
        }
    }

    /// Notes that the last shared clone is gone.
    pub(super) fn forget_shared(&mut self) {
        self.shared_place = None;
    }

    /// Notes a wake. `inner_place` is the await of a wrapped future inside this one that has caused it.
    pub(super) fn wake(
        &mut self,
        now: u64,
        thread: ThreadMark,
        source: WakeSource,
        inner_place: Option<Place>,
    ) -> Woken {
        let is_own_poll = self.state == State::InPoll(thread);
        let (place, may_be_stale) = match source {
            WakeSource::Context { here: Some(here) } if is_own_poll => (Some(here), false),
            WakeSource::Context { .. } => (self.shared_place, false),
            WakeSource::Await(registration) => {
                let is_earlier = registration.poll != self.poll;
                if is_earlier && is_own_poll {
                    self.note_use(WakerUse::WokeEarlier(registration.place.site));
                }
                (Some(registration.place), is_earlier && self.awaits_hash != 0)
            }
        };
        let place = inner_place.or(place);
        let ends_wait = self.wake.is_none() && self.state == State::Suspended;
        if self.wake.is_none_or(|first| first.may_be_stale && !may_be_stale) {
            let at = self.wake.map_or(now, |first| first.at);
            self.wake = Some(Wake { at, place, may_be_stale });
        }
        Woken {
            suspended_since: (ends_wait && self.depth == 0).then_some(self.since),
            place_for_outer: place.filter(|_| self.depth > 0),
        }
    }
}
