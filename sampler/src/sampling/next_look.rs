//! Plans the looks at a thread: the longer it has waited, the more rarely it is looked at. Times are
//! in nanoseconds.

/// The time between looks is at most one part in this many of the wait so far.
const PARTS_OF_WAIT: u64 = 16;
/// The time between looks is at most this, unless the period is longer.
const LONGEST_BETWEEN_LOOKS: u64 = 125_000_000;

/// The time between the looks at a thread that has waited for so long: the period times a power of two.
pub(super) fn interval_after(waited: u64, period: u64) -> u64 {
    let periods = (waited / PARTS_OF_WAIT).min(LONGEST_BETWEEN_LOOKS) / period;
    period << periods.max(1).ilog2()
}

/// The time of the next look. Intervals lie on a common grid, so that our thread wakes once for many
/// looks.
pub(super) fn on_grid(now: u64, interval: u64) -> u64 {
    (now + 1).next_multiple_of(interval)
}
