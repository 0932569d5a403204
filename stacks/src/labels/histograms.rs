//! Holds how long some entries of labels took.

use std::sync::atomic::AtomicU64;

use once_cell::race::OnceBox;

/// The steps in each doubling of time. A time is known to within one part in twice this number.
pub(super) const STEPS_IN_OCTAVE: usize = 16;
pub(super) const OCTAVES: usize = 61;
/// Threads spread over this many histograms, so that few share a cache line.
pub(super) const SHARDS: usize = 8;

#[derive(Default)]
pub(super) struct Histograms(pub(super) [OnceBox<Shard>; SHARDS]);

#[repr(align(64))]
pub(super) struct Shard {
    pub(super) suspended: AtomicU64,
    pub(super) octaves: [OnceBox<Octave>; OCTAVES],
}

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Octave(pub(super) [AtomicU64; STEPS_IN_OCTAVE]);

impl Default for Shard {
    fn default() -> Self {
        Self { suspended: AtomicU64::new(0), octaves: [const { OnceBox::new() }; OCTAVES] }
    }
}
