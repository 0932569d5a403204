//! Tells why a thread was in the scheduler's queue, for the wall clock.
//!
//! After a wake-up the thread is still in its wait, and after a preemption it is in the code that
//! it runs. The kernel has one sum for both. So where both happened, each wake-up gets its usual
//! delay.

/// How often and how long a thread has been in the queue.
#[derive(Clone, Copy, Default)]
pub(super) struct QueueTime {
    pub(super) nanoseconds: u64,
    pub(super) count: u64,
}

#[derive(Default)]
pub(super) struct RunQueue {
    last: Option<QueueTime>,
    preemptions: u64,
    /// The times in the queue that are known to have followed a wake-up.
    wake_ups: QueueTime,
}

impl RunQueue {
    /// The nanoseconds since the last reading that followed a preemption. `preemptions` reads how
    /// many the thread has had, which is costly.
    pub(super) fn preempted(
        &mut self,
        now: QueueTime,
        preemptions: impl FnOnce() -> Option<u64>,
    ) -> u64 {
        let last = self.last.replace(now);
        let before = self.preemptions;
        if last.is_none_or(|last| last.count < now.count) {
            self.preemptions = preemptions().unwrap_or(before);
        }
        let Some(last) = last else { return 0 };
        let time = now.nanoseconds.saturating_sub(last.nanoseconds);
        let count = now.count.saturating_sub(last.count);
        let preempted = self.preemptions.saturating_sub(before).min(count);
        if preempted == 0 {
            self.wake_ups.nanoseconds += time;
            self.wake_ups.count += count;
            return 0;
        }
        let usual_delay =
            self.wake_ups.nanoseconds.checked_div(self.wake_ups.count).unwrap_or(time / count);
        time.saturating_sub((count - preempted) * usual_delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn beside_a_preemption_a_wake_up_gets_its_usual_delay() {
        const MS: u64 = 1_000_000;
        let mut queue = RunQueue::default();
        let readings = [(50, 9, 0), (52, 11, 0), (57, 13, 1), (60, 14, 2)];
        let preempted = readings.map(|(milliseconds, count, preemptions)| {
            queue.preempted(QueueTime { nanoseconds: milliseconds * MS, count }, || {
                Some(preemptions)
            }) / MS
        });
        assert_eq!(preempted, [0, 0, 4, 3]);
    }
}
