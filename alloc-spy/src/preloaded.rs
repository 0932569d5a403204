//! What the library that `stackspy run` preloads needs of the hook. Only the feature `__preloaded`
//! has this, and it is no part of the API.

use stackspy_model::Recording;
use stackspy_run::handover::Plan;

pub use crate::__with_c_functions as with_c_functions;
pub use crate::hook::malloc;
use crate::hook::{harness, linked_allocator};

/// Prepares the hook for a plan. Call it before `main`, and before the run starts. `name` names a
/// recording in this process, which only a scan needs.
///
/// # Safety
/// The plan must have been made for this executable.
pub unsafe fn prepare(plan: &Plan, name: fn(&mut Recording)) {
    crate::scope::scans::NAME_IN_PROCESS.get_or_init(|| name);
    malloc::prepare();
    harness::leave_out(plan.harness.own.clone(), plan.harness.around_tests.clone());
    // SAFETY: The caller vouches for the slots.
    unsafe { linked_allocator::redirect(&plan.allocator) };
}
