//! Tells stackspy's own memory from the host's. Call its functions with the gate at `InHook`.

use stackspy_model::OwnMemory;
use stackspy_process::preloaded::is_preloaded;
use stackspy_process::{os, own_heap};
use stackspy_report::text::Number;

use super::registry;
use crate::live::LiveSnapshot;

/// The addresses of our own heap, and of the maps that follow the blocks of all live heaps.
pub(crate) fn mappings() -> Vec<std::ops::Range<usize>> {
    let mut mappings = own_heap::mappings();
    for heap in registry::shared().iter().filter_map(|scope| scope.live.as_ref()) {
        mappings.extend(heap.mappings());
    }
    mappings
}

/// The memory that those take.
pub(super) fn now() -> OwnMemory {
    let mappings = mappings();
    match os::resident_bytes_in(&mappings) {
        Some(bytes) => OwnMemory::Resident(bytes),
        None => OwnMemory::Mapped(mappings.iter().map(|mapping| mapping.len() as u64).sum()),
    }
}

/// Says so if the process has had far more in memory than its heap, its threads and we explain.
pub(super) fn note_on_unseen(live: &LiveSnapshot, own: OwnMemory, threads: u64) -> Option<String> {
    /// The resident bytes that need no explanation: what an allocator keeps in reserve, and statics.
    const USUAL_BYTES: u64 = 64 << 20;
    const USUAL_FACTOR: u64 = 4;
    /// The resident part of a thread's stack, with the allocator's cache for the thread.
    const BYTES_OF_THREAD: u64 = 64 << 10;
    let peak: u64 = live.counts.iter().map(|counts| counts.at_peak.bytes).sum();
    let resident =
        (is_preloaded() || !registry::tracks_malloc()).then(os::peak_private_bytes)??;
    // The kernel's peak may be from a time at which our heap was larger, as it is during a report.
    let ours = own.bytes() + own_heap::bytes_given_back();
    let stacks = BYTES_OF_THREAD * threads;
    (resident > ours + stacks + USUAL_BYTES + USUAL_FACTOR * peak).then(|| {
        let advice = match is_preloaded() {
            true => "The rest has not come from malloc. Interpreters and some allocators map memory themselves.",
            false => "To see what C code allocates, add `stackspy::track_malloc!();` beside the allocator line.",
        };
        let resident = Number::Bytes(resident);
        format!("the process has had {resident} in memory, far more than this heap and stackspy take. {advice}")
    })
}
