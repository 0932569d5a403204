//! Tells why a thread was in the scheduler's queue, for the wall clock.
//!
//! After a wake-up the thread is still in its wait, and after a preemption it is in the code that
//! it runs. The kernel has one sum for both. So where both happened, each wake-up gets its usual
//! delay.
//!
//! The kernel counts a switch when the thread leaves its processor, but adds the time when the
//! thread is back. So waits are counted, and not preemptions: a look sees that a wait goes on, but
//! cannot tell a preempted thread from a running one.

/// How often and how long a thread has been in the queue.
#[derive(Clone, Copy, Default)]
pub(super) struct QueueTime {
    pub(super) nanoseconds: u64,
    pub(super) count: u64,
}

/// What a look found the thread doing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Waiting,
    /// The thread runs, or stands in the queue.
    Runnable,
}

#[derive(Default)]
pub(super) struct RunQueue {
    last: Option<QueueTime>,
    /// How many of the thread's waits have had their time in the queue.
    ended_waits: u64,
    /// The times in the queue that are known to have followed a wake-up.
    wake_ups: QueueTime,
}

impl RunQueue {
    /// The nanoseconds since the last reading that followed a preemption. `waits` reads how many
    /// waits the thread has begun, which is costly.
    pub(super) fn preempted(
        &mut self,
        now: QueueTime,
        state: State,
        waits: impl FnOnce() -> Option<u64>,
    ) -> u64 {
        // A move to another processor's queue adds time early. That is kept until the thread is back.
        if self.last.is_some_and(|last| last.count >= now.count) {
            return 0;
        }
        let Some(waits) = waits() else { return 0 };
        let may_have_ended = waits.saturating_sub(u64::from(state == State::Waiting));
        let Some(last) = self.last.replace(now) else {
            self.ended_waits = may_have_ended;
            return 0;
        };
        let time = now.nanoseconds.saturating_sub(last.nanoseconds);
        let count = now.count - last.count;
        let woken = may_have_ended.saturating_sub(self.ended_waits).min(count);
        // Only the last wait can still be without its time in the queue.
        self.ended_waits = (self.ended_waits + woken).max(waits.saturating_sub(1));
        let preempted = count - woken;
        if preempted == 0 {
            self.wake_ups.nanoseconds += time;
            self.wake_ups.count += count;
            return 0;
        }
        let usual_delay =
            self.wake_ups.nanoseconds.checked_div(self.wake_ups.count).unwrap_or(time / count);
        time.saturating_sub(woken * usual_delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The preempted milliseconds at each reading of the queue's milliseconds, its count and the waits.
    fn preempted<const N: usize>(readings: [(u64, u64, u64, State); N]) -> [u64; N] {
        const MS: u64 = 1_000_000;
        let mut queue = RunQueue::default();
        readings.map(|(milliseconds, count, waits, state)| {
            let now = QueueTime { nanoseconds: milliseconds * MS, count };
            queue.preempted(now, state, || Some(waits)) / MS
        })
    }

    #[test]
    fn beside_a_preemption_a_wake_up_gets_its_usual_delay() {
        let readings = [(50, 9, 8), (52, 11, 10), (57, 13, 11), (60, 14, 11)];
        let readings = readings.map(|(time, count, waits)| (time, count, waits, State::Runnable));
        assert_eq!(preempted(readings), [0, 0, 4, 3]);
    }

    #[test]
    fn a_look_during_a_preemption_does_not_make_that_a_wake_up() {
        // Woken after 1 ms and preempted at once; back after 8 ms, and in the next wait.
        let readings =
            [(0, 5, 5, State::Waiting), (1, 6, 5, State::Runnable), (9, 7, 6, State::Waiting)];
        assert_eq!(preempted(readings), [0, 0, 8]);
    }

    #[test]
    fn any_order_of_waits_and_preemptions_is_read_true_whichever_states_the_looks_find() {
        const SWITCHES: u64 = 5;
        for (kinds, looks) in (0..1 << SWITCHES).flat_map(|kinds| (0..4).map(move |it| (kinds, it)))
        {
            let (mut queue, mut now, mut waits) = (RunQueue::default(), QueueTime::default(), 0);
            let mut look = |now, state, waits| queue.preempted(now, state, || Some(waits));
            let (mut found, mut truth) = (look(now, State::Runnable, 0), 0);
            for switch in 0..SWITCHES {
                let (is_wait, time) = (kinds >> switch & 1 == 1, 1 << switch);
                waits += u64::from(is_wait);
                // The look after the last switch may come only now, when the thread has left again.
                found += look(now, if is_wait { State::Waiting } else { State::Runnable }, waits);
                if looks & 1 == 1 {
                    found += look(now, State::Runnable, waits);
                }
                now = QueueTime { nanoseconds: now.nanoseconds + time, count: now.count + 1 };
                truth += if is_wait { 0 } else { time };
                if looks & 2 == 2 || switch == SWITCHES - 1 {
                    found += look(now, State::Runnable, waits);
                }
            }
            assert_eq!(found, truth, "{kinds:05b} {looks}");
        }
    }
}
