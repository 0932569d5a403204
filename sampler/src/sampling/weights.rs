//! Gives each sample the real time that it stands for.
//!
//! A thread *owes* the time that its CPU clock has advanced beyond what its samples were given. A
//! timer's sample takes all of that, so totals hold at any rate. A perf event fires only in user
//! mode and takes one period; the periods that ended in the kernel stay owed, and go to the next
//! scheduler tick that finds the thread there.

use hashbrown::HashMap;
use stackspy_process::threads::ThreadId;

use super::inbox::RecordHeader;
use super::source::RecordSource;

/// Stands for a clock that was not read. A perf event then takes its whole period.
pub(super) const UNREAD: u64 = u64::MAX;

/// A tick in the kernel stands for at most this many ticks' time. By chance, that much passes there
/// without a tick once in 400 times. More is owed when a hypervisor has stopped the processor, which the
/// thread's clock may count, and which is no work of the stack that the next tick finds.
const MOST_OWED_PER_TICK: u64 = 6;

/// A thread's clocks when it is given a perf event or a timer.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub(super) cpu_time: u64,
    pub(super) kernel_time: u64,
    /// The time that the thread ran before it was found, as far as its first sample may stand for
    /// that.
    pub(super) credit: u64,
}

/// What a sample stands for.
pub(super) struct Weighed {
    pub(super) nanoseconds: u64,
    pub(super) is_in_kernel: bool,
}

struct Account {
    /// Readings from before this belong to an earlier session.
    opened: u64,
    /// The reading of the thread's clock up to which its time has been given out.
    settled: u64,
    kernel_time: u64,
    /// Further time for the next sample.
    credit: u64,
}

/// The accounts of the threads that are sampled.
#[derive(Default)]
pub(super) struct Accounts(HashMap<ThreadId, Account>);

impl Accounts {
    pub(super) fn open(&mut self, thread: ThreadId, opening: Opening) {
        let Opening { cpu_time, kernel_time, credit } = opening;
        self.0.insert(thread, Account { opened: cpu_time, settled: cpu_time, kernel_time, credit });
    }

    pub(super) fn close(&mut self, thread: ThreadId) {
        self.0.remove(&thread);
    }

    /// Gives the thread's next sample some time that was not on its CPU clock.
    pub(super) fn credit(&mut self, thread: ThreadId, time: u64) {
        if let Some(account) = self.0.get_mut(&thread) {
            account.credit += time;
        }
    }

    /// What a thread owes at this reading of its clock.
    pub(super) fn owed(&self, thread: ThreadId, cpu_time: u64) -> u64 {
        self.0.get(&thread).map_or(0, |account| cpu_time.saturating_sub(account.settled))
    }

    /// What a sample stands for; `None` for a record that is no sample.
    pub(super) fn weigh(&mut self, header: &RecordHeader, period: u64) -> Option<Weighed> {
        let account = self.0.get_mut(&header.thread).filter(|open| open.opened <= header.time)?;
        let owed = header.time.saturating_sub(account.settled);
        let mut is_in_kernel = header.source == RecordSource::SchedulerTick;
        let weight = match header.source {
            RecordSource::Perf => owed.min(period),
            RecordSource::SchedulerTick => {
                let ticked = header.kernel_time.saturating_sub(account.kernel_time);
                account.kernel_time += ticked;
                // The period that has begun is the next perf event's.
                let whole_periods = owed - owed % period;
                if ticked == 0 || whole_periods == 0 {
                    return None;
                }
                let weight =
                    whole_periods.min(ticked.max(period).saturating_mul(MOST_OWED_PER_TICK));
                account.settled += whole_periods - weight;
                weight
            }
            RecordSource::UserTimer => {
                // The time in the kernel is no part of this stack's, and is left unplaced.
                let in_kernel = header.kernel_time.saturating_sub(account.kernel_time).min(owed);
                account.kernel_time += in_kernel;
                account.settled += in_kernel;
                owed - in_kernel
            }
            RecordSource::CpuTimer => {
                // The ticks since the last sample tell, by their majority.
                let in_kernel = header.kernel_time.saturating_sub(account.kernel_time);
                account.kernel_time += in_kernel;
                is_in_kernel = in_kernel > owed / 2;
                owed
            }
            _ => owed,
        };
        account.settled += weight;
        Some(Weighed { nanoseconds: weight + std::mem::take(&mut account.credit), is_in_kernel })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(credit: u64, records: &[(RecordSource, u64, u64)]) -> Vec<Option<u64>> {
        let mut accounts = Accounts::default();
        accounts.open(1, Opening { cpu_time: 1000, kernel_time: 0, credit });
        let weigh = |&(source, time, kernel_time): &(RecordSource, u64, u64)| {
            let name = Default::default();
            let (thread, ticket, labels) = (1, 0, Default::default());
            accounts.weigh(
                &RecordHeader { source, thread, name, time, kernel_time, ticket, labels },
                100,
            )
        };
        records.iter().map(weigh).map(|weighed| Some(weighed?.nanoseconds)).collect()
    }

    #[test]
    fn a_late_timer_carries_all_the_time_since_the_last() {
        let records = [
            (RecordSource::CpuTimer, 900, 0),
            (RecordSource::CpuTimer, 1400, 0),
            (RecordSource::CpuTimer, 1810, 0),
        ];
        assert_eq!(weights(0, &records), [None, Some(400), Some(410)]);
    }

    #[test]
    fn periods_that_ended_in_the_kernel_go_to_the_next_tick_there() {
        use RecordSource::{Perf, SchedulerTick as Tick};
        let records =
            [(Perf, 1100, 0), (Perf, 1400, 0), (Tick, 1420, 0), (Tick, 1550, 4), (Perf, 1600, 0)];
        assert_eq!(weights(0, &records), [Some(100), Some(100), None, Some(300), Some(100)]);
    }

    #[test]
    fn a_stop_of_the_processor_goes_to_no_tick() {
        use RecordSource::SchedulerTick as Tick;
        let records = [(Tick, 11_000, 400), (Tick, 11_400, 800), (Tick, 21_400, 10_800)];
        assert_eq!(weights(0, &records), [Some(2400), Some(400), Some(10_000)]);
    }

    #[test]
    fn a_timer_for_user_mode_leaves_the_time_in_the_kernel_out() {
        let records = [(RecordSource::UserTimer, 1900, 800), (RecordSource::UserTimer, 2100, 800)];
        assert_eq!(weights(0, &records), [Some(100), Some(200)]);
    }

    #[test]
    fn a_credit_is_given_once() {
        assert_eq!(weights(30, &[(RecordSource::Perf, UNREAD, 0); 2]), [Some(130), Some(100)]);
    }
}
