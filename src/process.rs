//! The run that `STACKSPY` has started, as far as it has got.
//!
//! ```
//! if let Some(report) = stackspy::process::allocations() {
//!     println!("{} allocations so far", report.allocations());
//! }
//! ```
//!
//! Any thread may ask at any time, and the run goes on. Each function returns `None` if `STACKSPY`
//! does not name its mode, and if `STACKSPY_SCOPE` is set. A forked child gets its own run, and
//! `None` until that has started.

pub use stackspy_alloc_spy::process::allocations;
use stackspy_report::Profile;
use stackspy_sampler::{Clock, process_profile};

/// What `STACKSPY=cpu` has recorded.
pub fn cpu() -> Option<Profile> {
    process_profile(Clock::Cpu)
}

/// What `STACKSPY=wall` has recorded.
pub fn wall() -> Option<Profile> {
    process_profile(Clock::Wall)
}

/// What `STACKSPY=async` has recorded.
pub fn futures() -> Option<Profile> {
    crate::async_spy::process_run::profile()
}
