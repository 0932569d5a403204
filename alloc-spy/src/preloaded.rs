//! What the library that `stackspy run` preloads needs of the hook. Only the feature `__preloaded`
//! has this, and it is no part of the API.

use stackspy_run::handover::Plan;

pub use crate::hook::malloc;
use crate::hook::{harness, linked_allocator};

/// Prepares the hook for a plan. Call it before `main`, and before the run starts.
///
/// # Safety
/// The plan must have been made for this executable.
pub unsafe fn prepare(plan: &Plan) {
    malloc::prepare();
    harness::leave_out(plan.harness.own.clone(), plan.harness.around_tests.clone());
    // SAFETY: The caller vouches for the slots.
    unsafe { linked_allocator::redirect(&plan.allocator) };
}
