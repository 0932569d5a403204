//! Divides a thread's CPU time among its samples, where its clocks advance only in coarse ticks.
//!
//! Such a clock cannot tell whether the thread has run since the last sample. So samples wait until
//! it advances, and then share what it has gained. A sample in a system call may have been blocked,
//! so it gets only time in the kernel, and no more than the time that it stands for.

use std::collections::VecDeque;

/// The longest tick of Windows' clocks, in nanoseconds.
pub(super) const TICK: u64 = 15_625_000;
/// By chance, time may be counted this many ticks or intervals away from its samples.
const SLACK: u64 = 4;
/// The most samples in the program that wait. A thread that always works between two ticks has more.
const MOST_WAITING: usize = 256;

/// Samples, each with the wall time that it stands for, and the CPU time that none has got yet.
pub(super) struct CpuShares<T> {
    in_program: VecDeque<(T, u64)>,
    in_calls: VecDeque<(T, u64)>,
    user_time: u64,
    kernel_time: u64,
    /// The wall time of the latest sample.
    interval: u64,
}

impl<T> CpuShares<T> {
    pub(super) fn new() -> Self {
        let (in_program, in_calls) = Default::default();
        Self { in_program, in_calls, user_time: 0, kernel_time: 0, interval: 0 }
    }

    fn slack(&self) -> u64 {
        SLACK * (TICK + self.interval)
    }

    pub(super) fn add_in_program(&mut self, sample: T, wall_time: u64) {
        self.interval = wall_time;
        if self.in_program.len() == MOST_WAITING {
            self.in_program.pop_front();
        }
        self.in_program.push_back((sample, wall_time));
    }

    pub(super) fn add_in_call(&mut self, sample: T, wall_time: u64) {
        self.interval = wall_time;
        self.in_calls.push_back((sample, wall_time));
        while wall_time_of(&self.in_calls) > self.slack() {
            self.in_calls.pop_front();
        }
    }

    /// Forgets the samples in system calls, since the thread has turned out to be blocked.
    pub(super) fn forget_calls(&mut self) {
        self.in_calls.clear();
    }

    /// Takes what the clocks have gained, and gives each sample that can be paid its nanoseconds.
    pub(super) fn settle(&mut self, (user, kernel): (u64, u64), mut give: impl FnMut(T, u64)) {
        self.kernel_time += kernel;
        while self.kernel_time > 0
            && let Some((sample, wall_time)) = self.in_calls.pop_back()
        {
            let time = wall_time.min(self.kernel_time);
            self.kernel_time -= time;
            give(sample, time);
        }
        // Time in the kernel outside system calls is that of page faults.
        let of_faults = self.kernel_time.saturating_sub(TICK + self.interval);
        self.kernel_time -= of_faults;
        self.user_time += user + of_faults;

        let wall_time = wall_time_of(&self.in_program);
        if self.user_time > 0 && wall_time > 0 {
            let shared = std::mem::take(&mut self.user_time).min(wall_time + self.slack());
            for (sample, part) in self.in_program.drain(..) {
                give(
                    sample,
                    (u128::from(shared) * u128::from(part) / u128::from(wall_time)) as u64,
                );
            }
        }
        self.user_time = self.user_time.min(self.slack());
    }
}

fn wall_time_of<T>(samples: &VecDeque<(T, u64)>) -> u64 {
    samples.iter().map(|&(_, time)| time).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[derive(Clone, Copy, PartialEq)]
    enum Doing {
        Computing,
        Faulting,
        Calling,
        BlockedInCall,
        Waiting,
    }
    use Doing::*;

    /// Plays 20 minutes of a thread that does each thing for about its milliseconds, in turn. Returns
    /// the part of that time that each thing was given.
    fn shares<const N: usize>(parts: [(Doing, u64); N], period: u64) -> [f64; N] {
        const LENGTH: u64 = 1_200_000 * MS;
        let (mut random, mut shares, mut given) =
            (fastrand::Rng::with_seed(period), CpuShares::new(), [0; N]);
        let (mut now, mut next_tick, mut next_look, mut gained) = (0, TICK, period, (0, 0));
        for (part, &(doing, mean)) in parts.iter().enumerate().cycle() {
            now += random.u64(0..2 * mean * MS);
            while next_tick.min(next_look) < now {
                if next_tick < next_look {
                    gained.0 += if doing == Computing { TICK } else { 0 };
                    gained.1 += if matches!(doing, Faulting | Calling) { TICK } else { 0 };
                    next_tick += TICK;
                    continue;
                }
                match doing {
                    Computing | Faulting => shares.add_in_program(part, period),
                    Calling | BlockedInCall => shares.add_in_call(part, period),
                    Waiting => {}
                }
                shares.settle(std::mem::take(&mut gained), |part: usize, time| given[part] += time);
                next_look += period;
            }
            if now > LENGTH {
                break;
            }
        }
        given.map(|time| time as f64 / now as f64)
    }

    /// The parts of the wall time must be right to within a tenth of the thread's CPU time.
    #[track_caller]
    fn assert_true<const N: usize>(parts: [(Doing, u64); N]) {
        let all: u64 = parts.iter().map(|&(_, time)| time).sum();
        let truth = parts.map(|(doing, time)| match doing {
            BlockedInCall | Waiting => 0.0,
            _ => time as f64 / all as f64,
        });
        let tolerance = truth.iter().sum::<f64>() / 10.0;
        for period in [MS, 10 * MS] {
            let found = shares(parts, period);
            let is_true = found.iter().zip(truth).all(|(it, truth)| (it - truth).abs() < tolerance);
            assert!(is_true, "{found:?} is not {truth:?}, at a period of {period}");
        }
    }

    #[test]
    fn work_that_is_shorter_than_a_tick_gets_its_share_and_waits_get_nothing() {
        assert_true([(Computing, 6), (Computing, 3), (Computing, 1)]);
        assert_true([(Computing, 1), (Computing, 2), (Waiting, 7)]);
        assert_true([(Computing, 2), (BlockedInCall, 8)]);
    }

    #[test]
    fn time_in_the_kernel_goes_to_calls_as_far_as_they_took_it_and_else_to_the_program() {
        assert_true([(Computing, 1), (Calling, 1)]);
        assert_true([(Computing, 50), (Calling, 50)]);
        assert_true([(Faulting, 9), (Calling, 1)]);
    }

    #[test]
    fn a_call_that_has_turned_out_to_be_blocked_gets_no_later_time_in_the_kernel() {
        let (mut shares, mut given) = (CpuShares::new(), Vec::new());
        shares.add_in_call("blocked", MS);
        shares.forget_calls();
        shares.add_in_call("working", MS);
        shares.settle((0, TICK), |sample, time| given.push((sample, time)));
        assert_eq!(given, [("working", MS)]);
    }

    #[test]
    fn a_sample_does_not_get_the_time_of_a_long_burst_that_none_met() {
        let (mut shares, mut given) = (CpuShares::new(), 0);
        shares.settle((10_000 * MS, 0), |(), _| unreachable!());
        shares.add_in_program((), MS);
        shares.settle((0, 0), |(), time| given += time);
        assert_eq!(given, SLACK * TICK);
    }
}
