//! Times as files hold them.

use std::time::{Duration, SystemTime};

use stackspy_model::Facts;

pub(super) fn nanoseconds(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

pub(super) fn unix_nanoseconds(facts: &Facts) -> Option<u64> {
    facts.started?.duration_since(SystemTime::UNIX_EPOCH).ok().map(nanoseconds)
}
