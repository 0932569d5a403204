//! The run that `STACKSPY` has started, as far as it has got.
//!
//! ```
//! if let Some(report) = stackspy::process::allocations() {
//!     println!("{} allocations so far", report.allocations());
//! }
//! ```
//!
//! Any thread may ask at any time, and the run goes on. Each function returns `None` if `STACKSPY`
//! does not name its mode, if `STACKSPY_SCOPE` is set, and in a forked child.

use stackspy_alloc_spy::__private::process_run;

use crate::{AllocReport, Clock, Profile, run};

/// What `STACKSPY=alloc` or `live` has recorded. A live heap that has no time axis yet gets one
/// from the first call on.
pub fn allocations() -> Option<AllocReport> {
    process_run::keep_time_axis();
    process_run::report()
}

/// What `STACKSPY=cpu` has recorded.
pub fn cpu() -> Option<Profile> {
    run::profile(Clock::Cpu)
}

/// What `STACKSPY=wall` has recorded.
pub fn wall() -> Option<Profile> {
    run::profile(Clock::Wall)
}
