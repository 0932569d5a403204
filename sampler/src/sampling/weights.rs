//! Gives each sample the real time that it stands for.
//!
//! A thread *owes* the time that its clock has advanced beyond what its samples were given. A
//! timer's sample takes all of that, so totals hold at any rate. A perf event fires only in user
//! mode and takes one period; the periods that ended in the kernel stay owed, and go to the next
//! scheduler tick that finds the thread there.

use hashbrown::{HashMap, HashSet};

use super::inbox::Header;
use super::linux::threads::ThreadId;
use super::routes::Source;

/// Stands for a clock that was not read. A perf event then takes its whole period.
pub(super) const UNREAD: u64 = u64::MAX;

#[derive(Default)]
struct Account {
    /// Readings from before this belong to an earlier stretch of sampling.
    opened: u64,
    /// The reading of the thread's clock up to which its time has been given out.
    settled: u64,
    kernel_time: u64,
    was_missing: bool,
}

/// The accounts of all threads. One that has none was born while sampling, with its clock at 0.
#[derive(Default)]
pub(super) struct Accounts(HashMap<ThreadId, Account>);

impl Accounts {
    /// Starts a thread's account at these readings, unless it has one.
    pub(super) fn open(&mut self, thread: ThreadId, readings: impl FnOnce() -> (u64, u64)) {
        self.0.entry(thread).or_insert_with(|| {
            let (time, kernel_time) = readings();
            Account { opened: time, settled: time, kernel_time, was_missing: false }
        });
    }

    /// Closes the accounts of threads that two lists in a row have lacked. After one, a thread
    /// may be newer than the list, or have records that are yet to be read.
    pub(super) fn close_ended(&mut self, listed: &[ThreadId]) {
        let listed: HashSet<_> = listed.iter().collect();
        self.0.retain(|thread, account| {
            let is_missing = !listed.contains(thread);
            !(std::mem::replace(&mut account.was_missing, is_missing) && is_missing)
        });
    }

    /// Nanoseconds; `None` for a record that is no sample.
    pub(super) fn weigh(&mut self, header: &Header, period: u64) -> Option<u64> {
        // The wall clock does not start at 0 for a new thread.
        if header.source == Source::WallTimer {
            self.open(header.thread, || (header.time.saturating_sub(period), 0));
        }
        let account = self.0.entry(header.thread).or_default();
        if header.time < account.opened {
            return None;
        }
        let owed = header.time.saturating_sub(account.settled);
        let weight = match header.source {
            Source::Perf => owed.min(period),
            Source::SchedulerTick => {
                let before = account.kernel_time;
                account.kernel_time = before.max(header.kernel_time);
                // The period that has begun is the next perf event's.
                Some(owed - owed % period)
                    .filter(|&owed| owed > 0 && header.kernel_time > before)?
            }
            _ => owed,
        };
        account.settled += weight;
        Some(weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(records: &[(Source, u64, u64)]) -> Vec<Option<u64>> {
        let mut accounts = Accounts::default();
        accounts.open(1, || (1000, 0));
        let weigh = |&(source, time, kernel_time): &(Source, u64, u64)| {
            let name = Default::default();
            accounts.weigh(&Header { source, thread: 1, name, time, kernel_time, ticket: 0 }, 100)
        };
        records.iter().map(weigh).collect()
    }

    #[test]
    fn a_late_timer_carries_all_the_time_since_the_last() {
        let records =
            [(Source::CpuTimer, 900, 0), (Source::CpuTimer, 1400, 0), (Source::CpuTimer, 1810, 0)];
        assert_eq!(weights(&records), [None, Some(400), Some(410)]);
    }

    #[test]
    fn periods_that_ended_in_the_kernel_go_to_the_next_tick_there() {
        use Source::{Perf, SchedulerTick as Tick};
        let records =
            [(Perf, 1100, 0), (Perf, 1400, 0), (Tick, 1420, 0), (Tick, 1550, 4), (Perf, 1600, 0)];
        assert_eq!(weights(&records), [Some(100), Some(100), None, Some(300), Some(100)]);
    }
}
