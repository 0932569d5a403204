//! Waits for another thread, but never for long, since that thread may be stopped or lost.

use std::time::{Duration, Instant};

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Waits a second at most, and says whether the condition came to hold.
pub fn wait_until(mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > LONGEST_WAIT {
            return false;
        }
        std::thread::sleep(Duration::from_micros(20));
    }
    true
}
