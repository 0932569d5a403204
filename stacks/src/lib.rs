//! Captures and names stacks for stackspy.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

#[allow(dead_code, reason = "only the fast walker follows links")]
mod fiber;
mod fingerprint;
pub mod guest;
pub mod labels;
#[allow(dead_code, reason = "only the fast walker caches what it finds")]
mod ranges;
mod raw_frame;
pub mod store;
pub mod symbols;
#[cfg_attr(not(feature = "tasks"), path = "tasks/untracked.rs")]
pub mod tasks;
pub mod unwind;

pub use fingerprint::{Fingerprint, Fingerprinter, Sequence};
pub use raw_frame::{Mark, RawFrame};
pub use symbols::release_symbols;

/// Property tests that run the same cases each time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(12);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
