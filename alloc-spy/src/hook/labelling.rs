//! Tells which labels one thread's allocations count under. Runs in the allocator hook.

use stackspy_process::os::KeepErrno;
use stackspy_stacks::labels::{self, ActiveLabels, LabelId, Weight};

/// No set has this number.
const UNSETTLED: LabelId = LabelId(u16::MAX);
/// A candidate is credited in batches of this many bytes, since that takes a lock.
const BATCH_BYTES: u64 = 16 << 10;

#[derive(Default)]
pub(super) struct Labelling {
    /// The labels that the bindings count under.
    pub(super) counted: LabelId,
    /// Equals the thread's labels for as long as nothing is to be done. While those have a
    /// candidate, it equals none, so that no allocation goes unweighed or gets a memo.
    pub(super) settled: LabelId,
    last_weighed: ActiveLabels,
    unweighed_bytes: u64,
}

impl Labelling {
    /// Follows the thread's labels, for an allocation that stands for this many bytes. Says whether
    /// [`counted`](Self::counted) has changed.
    pub(super) fn update(&mut self, bytes: u64) -> bool {
        let (active, before) = (labels::current(), self.counted);
        if active.has_candidate() {
            let _errno = KeepErrno::now();
            self.settled = UNSETTLED;
            self.unweighed_bytes += bytes;
            if active != self.last_weighed || self.unweighed_bytes >= BATCH_BYTES {
                self.counted =
                    active.weigh(Weight::Bytes(std::mem::take(&mut self.unweighed_bytes)));
            }
        } else {
            (self.counted, self.settled) = (active.id(), active.id());
        }
        self.last_weighed = active;
        self.counted != before
    }
}
