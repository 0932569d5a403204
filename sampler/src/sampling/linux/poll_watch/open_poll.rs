//! What has been seen of one poll, and the verdict on it.
//!
//! On a busy machine, a short poll takes long whenever its thread loses the processor. So a poll counts
//! only by the time that its thread has computed or been blocked.

use std::cmp::Reverse;

use hashbrown::HashMap;
use stackspy_model::WaitKind;
use stackspy_model::polls::LONG_POLL;
use stackspy_stacks::labels::LabelId;
use stackspy_stacks::{Mark, RawFrame};

/// The time before the first look counts up to this many nanoseconds. If that look was later, the
/// watch itself had no processor.
const MOST_UNSEEN: u64 = 8_000_000;
/// Further distinct stacks of a poll are ignored.
const MOST_STACKS: usize = 1024;

/// Where a thread was found.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Position {
    /// The frames, innermost first.
    pub(super) stack: Vec<RawFrame>,
    pub(super) labels: LabelId,
    /// What the thread was blocked on; `None` if it was running.
    pub(super) wait: Option<WaitKind>,
}

/// A moment of a poll, in nanoseconds.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    /// The time since the poll began.
    pub(super) age: u64,
    /// The thread's CPU clock.
    pub(super) cpu_time: u64,
}

/// Why a poll was long.
#[derive(Clone)]
pub(super) struct Cause {
    pub(super) position: Position,
    /// The part of the poll in which no other one began.
    pub(super) share_alone: f64,
}

#[derive(Clone)]
pub(super) struct OpenPoll {
    first: Moment,
    last: Moment,
    /// Where the last look found the thread blocked.
    pub(super) blocked_at: Option<Position>,
    /// The nanoseconds at each place where the thread was blocked.
    blocked: HashMap<Position, u64>,
    blocked_time: u64,
    /// The number of samples at each place where the thread was running.
    running: HashMap<Position, u64>,
    /// The time between looks in which no other poll began, and the time between all looks.
    alone: (u64, u64),
}

fn add_weight(weights: &mut HashMap<Position, u64>, position: Position, weight: u64) {
    if weights.len() < MOST_STACKS || weights.contains_key(&position) {
        *weights.entry(position).or_default() += weight;
    }
}

impl OpenPoll {
    pub(super) fn new(first: Moment) -> Self {
        let (blocked_at, blocked, blocked_time, running, alone) = Default::default();
        Self { first, last: first, blocked_at, blocked, blocked_time, running, alone }
    }

    /// Whether the thread has run since the last look.
    pub(super) fn has_run(&self, now: Moment) -> bool {
        now.cpu_time != self.last.cpu_time
    }

    /// Accounts for the time since the last look.
    pub(super) fn advance(&mut self, now: Moment, have_others_begun: bool) {
        let elapsed = now.age.saturating_sub(self.last.age);
        self.alone.0 += if have_others_begun { 0 } else { elapsed };
        self.alone.1 += elapsed;
        self.charge_blocked(now);
    }

    fn charge_blocked(&mut self, now: Moment) {
        let last = std::mem::replace(&mut self.last, now);
        if let Some(position) = self.blocked_at.clone() {
            let ran = now.cpu_time.saturating_sub(last.cpu_time);
            let time = now.age.saturating_sub(last.age).saturating_sub(ran);
            self.blocked_time += time;
            add_weight(&mut self.blocked, position, time);
        }
    }

    pub(super) fn add_sample(&mut self, position: Position) {
        add_weight(&mut self.running, position, 1);
    }

    /// Why the poll was long, if it ended at this moment; `None` if that was not its own doing.
    pub(super) fn cause(mut self, end: Moment) -> Option<Cause> {
        self.charge_blocked(end);
        let ran = end.cpu_time.saturating_sub(self.first.cpu_time);
        let seen = end.age.saturating_sub(self.first.age).max(1);
        let own = (ran + self.blocked_time).min(seen);
        let unseen = self.first.age.min(MOST_UNSEEN) as f64 * own as f64 / seen as f64;
        if own + (unseen as u64) < LONG_POLL.as_nanos() as u64 {
            return None;
        }
        let unsampled = || Position {
            stack: vec![RawFrame::mark(Mark::NotSampled)],
            labels: LabelId::NONE,
            wait: None,
        };
        let weights = if self.blocked_time > ran { self.blocked } else { self.running };
        Some(Cause {
            position: on_heaviest_path(weights).unwrap_or_else(unsampled),
            share_alone: self.alone.0 as f64 / self.alone.1.max(1) as f64,
        })
    }
}

/// The position that is reached by following the heaviest callee from the outermost frame on. The
/// heaviest single stack might lie in a light function that has just one hot address.
fn on_heaviest_path(weights: HashMap<Position, u64>) -> Option<Position> {
    let mut left = Vec::from_iter(weights);
    for depth in 0.. {
        let frame_of = |position: &Position| position.stack.iter().rev().nth(depth).copied();
        let mut by_frame = HashMap::<_, u64>::new();
        for (position, weight) in &left {
            *by_frame.entry(frame_of(position)).or_default() += weight;
        }
        let (heaviest, _) =
            by_frame.into_iter().max_by_key(|&(frame, sum)| (sum, Reverse(frame)))?;
        left.retain(|(position, _)| frame_of(position) == heaviest);
        if heaviest.is_none() || left.len() == 1 {
            break;
        }
    }
    left.into_iter().max_by_key(|&(_, weight)| weight).map(|(position, _)| position)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(age: u64, cpu_time: u64) -> Moment {
        Moment { age: age * 1_000_000, cpu_time: cpu_time * 1_000_000 }
    }

    fn position(addresses: &[usize], wait: Option<WaitKind>) -> Position {
        let stack = addresses.iter().map(|&address| RawFrame::absolute(address)).collect();
        Position { stack, labels: LabelId::NONE, wait }
    }

    #[test]
    fn a_poll_whose_thread_had_no_processor_has_no_cause() {
        assert!(OpenPoll::new(at(4, 0)).cause(at(400, 3)).is_none());
        // The first look came late, and just before the end.
        assert!(OpenPoll::new(at(399, 0)).cause(at(400, 1)).is_none());
        assert!(OpenPoll::new(at(4, 0)).cause(at(11, 7)).is_some());
    }

    #[test]
    fn a_poll_is_blocked_if_that_took_longer_than_computing() {
        let (blocked, running) = (position(&[1], Some(WaitKind::Io)), position(&[2], None));
        for (ran, expected) in [(10, &blocked), (30, &running)] {
            let mut poll = OpenPoll::new(at(4, 0));
            poll.blocked_at = Some(blocked.clone());
            poll.advance(at(24, 0), false);
            poll.blocked_at = None;
            poll.add_sample(running.clone());
            assert_eq!(&poll.cause(at(24 + ran, ran)).unwrap().position, expected);
        }
    }

    #[test]
    fn a_function_with_many_addresses_outweighs_one_hot_address() {
        let spread = (10..16).map(|address| (position(&[address, 2, 1], None), address as u64));
        let weights = spread.chain([(position(&[20, 3, 1], None), 50)]).collect();
        assert_eq!(on_heaviest_path(weights), Some(position(&[15, 2, 1], None)));
    }
}
