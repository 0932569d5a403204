//! Tells when memory has grown so much that the outputs should be written at once. The next timed
//! write may come after the process has been killed.

use std::time::{Duration, Instant};

use stackspy_process::os::{self, CgroupUsage};
use stackspy_process::own_heap;
use stackspy_process::room::Need;

use crate::registry;

/// A high is clearly new at a quarter more than the last, within these bounds.
const LEAST_GROWTH: u64 = 16 << 20;
const MOST_GROWTH: u64 = 256 << 20;
/// Writes for new highs get one part in this many of the time, and may run ahead by `BURST`.
const PARTS_OF_TIME: u32 = 20;
const BURST: Duration = Duration::from_secs(3);
/// The cgroup is read when resident memory has moved by this much, and else only now and then.
const CHANGE_TO_READ_CGROUP: u64 = 1 << 20;
const LONGEST_BETWEEN_CGROUP_READINGS: Duration = Duration::from_secs(2);

/// The highest level of some memory that has been written.
#[derive(Default)]
struct High(u64);

impl High {
    fn rises_to(&mut self, bytes: u64) -> bool {
        let is_new = bytes >= self.0 + (self.0 / 4).clamp(LEAST_GROWTH, MOST_GROWTH);
        if is_new {
            self.0 = bytes;
        }
        is_new
    }
}

/// The least room under the cgroup's limit that has been written, since it was last ample.
#[derive(Default)]
struct LeastRoom(Option<u64>);

impl LeastRoom {
    /// Whether the room has fallen under a quarter of the limit, or has halved again since.
    fn falls_to(&mut self, usage: CgroupUsage) -> bool {
        let left = usage.left();
        if left > usage.limit / 3 {
            self.0 = None;
        }
        let is_new = left < self.0.map_or(usage.limit / 4, |least| least / 2);
        if is_new {
            self.0 = Some(left);
        }
        is_new
    }
}

/// The resident bytes without files and without our heap, so that no report causes the next.
fn hosts_resident_bytes() -> u64 {
    os::resident_private_bytes().unwrap_or(0).saturating_sub(own_heap::mapped_bytes())
}

pub(super) struct MemoryWatch {
    heap: High,
    resident: High,
    room: LeastRoom,
    /// When the cgroup was last read, and the resident bytes then.
    cgroup_read: (Instant, u64),
    /// When the writes so far will have been paid for.
    paid_at: Instant,
}

impl MemoryWatch {
    pub(super) fn new() -> Self {
        let (now, resident) = (Instant::now(), hosts_resident_bytes());
        let (heap, room) = Default::default();
        Self { heap, resident: High(resident), room, cgroup_read: (now, 0), paid_at: now }
    }

    /// Whether to write now. A high that comes while writes have used up their time is kept for later.
    pub(super) fn is_at_new_high(&mut self) -> bool {
        let now = Instant::now();
        if self.paid_at > now + BURST * PARTS_OF_TIME {
            return false;
        }
        let heap = registry::instruments().map(|instrument| instrument.live_bytes()).sum();
        let resident = hosts_resident_bytes();
        let usage = self.cgroup_usage_if_due(now, resident);
        let is_near_limit = usage.is_some_and(|usage| self.room.falls_to(usage));
        // All three take note, so that one write serves them all.
        [self.heap.rises_to(heap), self.resident.rises_to(resident), is_near_limit].contains(&true)
    }

    fn cgroup_usage_if_due(&mut self, now: Instant, resident: u64) -> Option<CgroupUsage> {
        let (read_at, resident_then) = self.cgroup_read;
        if resident.abs_diff(resident_then) < CHANGE_TO_READ_CGROUP
            && now < read_at + LONGEST_BETWEEN_CGROUP_READINGS
        {
            return None;
        }
        self.cgroup_read = (now, resident);
        Need::default().check_address_space().ok()?;
        os::cgroup_usage()
    }

    /// Counts the time of a write that a new high has caused.
    pub(super) fn charge_write(&mut self, time: Duration) {
        self.paid_at = self.paid_at.max(Instant::now()) + time * PARTS_OF_TIME;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn steady_growth_is_written_in_few_steps_and_never_lags_far() {
        let mut high = High::default();
        let written: Vec<u64> = (0..4096).filter(|&level| high.rises_to(level * MIB)).collect();
        assert_eq!(written[..6], [16, 32, 48, 64, 80, 100]);
        assert!(written.len() < 32 && written.is_sorted_by(|low, high| high - low <= 256));
        assert!(!high.rises_to(0) && !high.rises_to(4095 * MIB));
    }

    #[test]
    fn the_limit_is_written_each_time_that_the_room_halves_and_again_after_relief() {
        let mut room = LeastRoom::default();
        let mut is_written = |used: &u64| room.falls_to(CgroupUsage { used: *used, limit: 100 });
        assert_eq!(Vec::from_iter((0..100).filter(&mut is_written)), [76, 89, 96, 99]);
        assert_eq!([70, 90, 60, 80].map(|used| is_written(&used)), [false, false, false, true]);
    }

    #[test]
    fn writes_that_have_used_up_their_time_hold_the_next_one_back() {
        let mut watch = MemoryWatch::new();
        let _memory = std::hint::black_box(vec![1u8; 4 * LEAST_GROWTH as usize]);
        watch.charge_write(BURST * 2);
        assert!(!watch.is_at_new_high());
        watch.paid_at = Instant::now();
        assert!(watch.is_at_new_high());
    }
}
