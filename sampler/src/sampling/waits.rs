//! Divides the time that threads spend off the processor, for the wall clock.
//!
//! Between two looks at a thread, its CPU clock tells exactly how long it was off. What it spent
//! in the queue after being preempted belongs to the code that it runs. The rest goes to the waits
//! that the two looks found, or else to the next one that is found.

use hashbrown::HashMap;
use stackspy_model::WaitKind;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;
use stackspy_stacks::labels::ActiveLabels;

use super::thread_name::ThreadName;

/// Time that this many looks in a row found no wait for was not spent waiting. It may have been
/// taken by a hypervisor.
const MOST_LOOKS_OWED: u64 = 8;

/// Where a thread is blocked.
#[derive(Debug, Default)]
pub(super) struct Wait {
    pub(super) name: ThreadName,
    pub(super) stack: Vec<RawFrame>,
    /// Pairs the wait with the guest stack that a runtime supplies later; 0 if none will come.
    pub(super) ticket: u32,
    pub(super) labels: ActiveLabels,
    /// What the thread waits for; `None` if its system call is not known.
    pub(super) kind: Option<WaitKind>,
}

pub(super) enum Found {
    Running,
    Waiting(Wait),
    /// The thread has not run since the last look, which found it waiting.
    Unchanged,
    Ended,
}

/// One look at a thread. Times are in nanoseconds.
pub(super) struct Look {
    pub(super) thread: ThreadId,
    pub(super) time: u64,
    pub(super) cpu_time: u64,
    /// The time after preemptions that the kernel has told of since the last look.
    pub(super) preempted: u64,
    pub(super) found: Found,
}

/// A wait, and the time that it has not yet been charged.
pub(super) struct OpenWait {
    pub(super) wait: Wait,
    pub(super) time: u64,
    /// The guest frames for the wait's ticket, once they have come.
    pub(super) supplied: Option<Vec<RawFrame>>,
}

#[derive(Default)]
struct ThreadWaits {
    time: u64,
    cpu_time: u64,
    /// Time off the processor for which no wait has been found.
    owed: u64,
    /// Time that went to running code before the kernel told of it as time in the queue.
    queued_early: u64,
    /// Time in the queue that had gone to a wait before the kernel told of it. Later waits give it
    /// back.
    queued_late: u64,
    wait: Option<OpenWait>,
}

/// What follows from a look.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) ended_wait: Option<OpenWait>,
    /// Time for the code that the thread runs.
    pub(super) queued: u64,
}

#[derive(Default)]
pub(super) struct Waits {
    threads: HashMap<ThreadId, ThreadWaits>,
    /// All time off the processor so far.
    pub(super) total: u64,
}

impl Waits {
    pub(super) fn apply(&mut self, look: Look) -> Outcome {
        let Look { thread, time, cpu_time, preempted, found } = look;
        let first = || ThreadWaits { time, cpu_time, ..ThreadWaits::default() };
        let thread_waits = self.threads.entry(thread).or_insert_with(first);
        let elapsed = time.saturating_sub(thread_waits.time);
        // The two clocks are not read at once. What is ahead now is made up for next time.
        let ran = cpu_time.saturating_sub(thread_waits.cpu_time).min(elapsed);
        thread_waits.time = time;
        thread_waits.cpu_time += ran;

        let off = match (&found, &thread_waits.wait) {
            // The wait ended at some time between the two looks.
            (Found::Ended, Some(_)) => elapsed / 2,
            (Found::Ended, None) => 0,
            _ => elapsed - ran,
        };
        self.total += off;
        let unplaced = std::mem::take(&mut thread_waits.owed) + off;
        if preempted > 0 {
            thread_waits.queued_late +=
                preempted.saturating_sub(std::mem::take(&mut thread_waits.queued_early));
        }
        let mut queued = thread_waits.queued_late.min(unplaced);
        thread_waits.queued_late -= queued;
        let blocked = unplaced - queued;

        let is_new_wait = matches!(found, Found::Waiting(_));
        let for_old_wait = match &mut thread_waits.wait {
            Some(old) => {
                let share = if is_new_wait { blocked / 2 } else { blocked };
                old.time += share;
                share
            }
            None => 0,
        };
        let left = blocked - for_old_wait;
        let ended_wait = match found {
            Found::Unchanged => None,
            Found::Waiting(wait) => {
                thread_waits.wait.replace(OpenWait { wait, time: left, supplied: None })
            }
            Found::Running => {
                thread_waits.owed = left.min(MOST_LOOKS_OWED * elapsed);
                queued += left - thread_waits.owed;
                thread_waits.queued_early += left - thread_waits.owed;
                thread_waits.wait.take()
            }
            Found::Ended => self.threads.remove(&thread).and_then(|ended| ended.wait),
        };
        Outcome { ended_wait, queued }
    }

    /// The wait that a thread was last found in.
    pub(super) fn of(&mut self, thread: ThreadId) -> Option<&mut OpenWait> {
        self.threads.get_mut(&thread)?.wait.as_mut()
    }

    pub(super) fn open(&mut self) -> impl Iterator<Item = (ThreadId, &mut OpenWait)> {
        self.threads
            .iter_mut()
            .filter_map(|(&id, thread_waits)| Some((id, thread_waits.wait.as_mut()?)))
    }

    /// The next look at each thread will be its first.
    pub(super) fn forget_threads(&mut self) {
        self.threads.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting(ticket: u32) -> Found {
        Found::Waiting(Wait { ticket, ..Wait::default() })
    }

    /// The time of each wait that has ended, by its ticket, and all time in the queue.
    fn divide<const N: usize>(looks: [(u64, u64, u64, Found); N]) -> (Vec<(u32, u64)>, u64) {
        let (mut waits, mut ended, mut queued) = (Waits::default(), Vec::new(), 0);
        let mut told = 0;
        for (time, cpu_time, all_preempted, found) in looks {
            let preempted = all_preempted - std::mem::replace(&mut told, all_preempted);
            let outcome = waits.apply(Look { thread: 1, time, cpu_time, preempted, found });
            ended.extend(outcome.ended_wait.map(|open| (open.wait.ticket, open.time)));
            queued += outcome.queued;
        }
        (ended, queued)
    }

    #[test]
    fn one_wait_gets_all_the_time_off_the_processor() {
        let looks = [
            (100, 50, 0, Found::Running),
            (110, 53, 0, waiting(1)),
            (200, 53, 0, Found::Unchanged),
            (300, 73, 0, Found::Running),
        ];
        assert_eq!(divide(looks), (vec![(1, 177)], 0));
    }

    #[test]
    fn two_waits_share_the_time_between_their_looks() {
        let looks = [(0, 0, 0, waiting(1)), (102, 2, 0, waiting(2)), (122, 2, 0, Found::Ended)];
        assert_eq!(divide(looks), (vec![(1, 50), (2, 60)], 0));
    }

    #[test]
    fn a_wait_that_no_look_found_goes_to_the_next_and_the_queue_to_running_code() {
        let looks = [
            (0, 0, 0, Found::Running),
            (10, 4, 2, Found::Running),
            (20, 13, 2, waiting(1)),
            (30, 23, 2, Found::Running),
        ];
        assert_eq!(divide(looks), (vec![(1, 5)], 2));
    }

    #[test]
    fn a_preemption_between_two_waits_goes_to_running_code() {
        let looks = [(0, 0, 0, waiting(1)), (10, 2, 6, waiting(2)), (10, 2, 6, Found::Running)];
        assert_eq!(divide(looks), (vec![(1, 1), (2, 1)], 6));
    }

    #[test]
    fn time_in_the_queue_that_went_to_a_wait_is_taken_from_the_next() {
        let looks = [
            (0, 0, 0, waiting(1)),
            (10, 1, 0, Found::Running),
            (12, 3, 4, waiting(2)),
            (22, 3, 4, Found::Unchanged),
            (22, 3, 4, Found::Running),
        ];
        assert_eq!(divide(looks), (vec![(1, 9), (2, 6)], 4));
    }

    #[test]
    fn time_in_the_queue_counts_once_though_the_kernel_tells_of_it_late() {
        let looks = [
            (0, 0, 0, Found::Running),
            (200, 0, 0, Found::Running),
            (210, 0, 0, Found::Running),
            (220, 10, 210, waiting(1)),
            (220, 10, 210, Found::Running),
        ];
        assert_eq!(divide(looks), (vec![(1, 0)], 210));
    }
}
