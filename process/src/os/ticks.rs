//! The cheapest clock that there is, for what is timed millions of times a second.

use std::time::Instant;

/// The processor's own counter, which runs at a fixed rate that [`TickRate`] finds.
#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: Every such processor has the instruction, and it touches no memory.
    #[cfg(target_arch = "x86_64")]
    return unsafe { std::arch::x86_64::_rdtsc() };
    // SAFETY: Linux lets programs read the register, and reading it touches no memory.
    #[cfg(all(target_arch = "aarch64", target_os = "linux"))]
    return unsafe {
        let ticks;
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
        ticks
    };
    #[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_os = "linux"))))]
    return {
        static ORIGIN: std::sync::OnceLock<Instant> = std::sync::OnceLock::new();
        ORIGIN.get_or_init(Instant::now).elapsed().as_nanos() as u64
    };
}

/// Compares [`ticks`] with the monotonic clock, from when it was made.
#[derive(Clone, Copy, Debug)]
pub struct TickRate {
    began: (Instant, u64),
}

impl TickRate {
    /// Begins to measure.
    pub fn start() -> Self {
        Self { began: both_clocks() }
    }

    /// The nanoseconds of one tick.
    pub fn nanoseconds(&self) -> f64 {
        let (time, ticks) = both_clocks();
        (time - self.began.0).as_nanos() as f64 / ticks.saturating_sub(self.began.1).max(1) as f64
    }
}

/// Reads both clocks at once. It keeps the closest of a few tries, since the thread may lose its
/// processor between two readings.
fn both_clocks() -> (Instant, u64) {
    let mut tries = [(); 3].map(|()| (ticks(), Instant::now(), ticks()));
    tries.sort_by_key(|&(before, _, after)| after.wrapping_sub(before));
    let (before, time, after) = tries[0];
    (time, before.midpoint(after))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn ticks_turn_into_the_time_that_has_passed() {
        let (rate, outer) = (TickRate::start(), Instant::now());
        let before = ticks();
        std::thread::sleep(Duration::from_millis(20));
        let (ticks, most) = (ticks() - before, outer.elapsed().as_nanos() as f64);
        let nanoseconds = ticks as f64 * rate.nanoseconds();
        assert!((19e6..most * 1.05).contains(&nanoseconds), "{nanoseconds} of {most}");
    }
}
