//! Keeps some work of ours to a share of one processor, however many threads the host has.

/// Keeps some work to a share of one processor. Times are nanoseconds of the monotonic clock.
pub(super) struct Throttle {
    /// The work may take one part in this many.
    parts: u64,
    /// The work that may be done at once after a quiet time.
    burst: u64,
    paid_until: u64,
}

impl Throttle {
    pub(super) fn new(percent: u64, burst: u64) -> Self {
        Self { parts: 100 / percent, burst, paid_until: 0 }
    }

    pub(super) fn charge(&mut self, now: u64, cpu_time: u64) {
        let saved_since = now.saturating_sub(self.burst * self.parts);
        self.paid_until = self.paid_until.max(saved_since) + cpu_time * self.parts;
    }

    /// When the work may go on.
    pub(super) fn free_at(&self) -> u64 {
        self.paid_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_further_work_waits_for_its_share() {
        let mut throttle = Throttle::new(10, 50);
        throttle.charge(10_000, 50);
        assert_eq!(throttle.free_at(), 10_000);
        throttle.charge(10_000, 7);
        assert_eq!(throttle.free_at(), 10_070);
    }
}
