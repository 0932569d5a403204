//! How a thread of ours waits, so that it never keeps the process alive for long.

use std::time::{Duration, Instant};

use super::OwnThread;
use crate::Latch;

/// A thread of ours asks this often whether it [must end](OwnThread::must_end).
pub const LONGEST_SLEEP: Duration = Duration::from_millis(500);

impl OwnThread {
    /// Sleeps for `time`. Says false, and wakes early, if `stop` is set or the thread must end.
    pub fn sleep(&self, time: Duration, stop: &Latch<()>) -> bool {
        let due = Instant::now() + time;
        loop {
            let left = due.saturating_duration_since(Instant::now());
            if stop.take_within(left.min(LONGEST_SLEEP)).is_some() || self.must_end() {
                return false;
            }
            if Instant::now() >= due {
                return true;
            }
        }
    }
}
