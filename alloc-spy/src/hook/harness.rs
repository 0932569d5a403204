//! Tells the allocations of a test's harness from the test's. Runs in the allocator hook.
//!
//! A report could drop those stacks afterwards, but their blocks would have moved the peak.

use std::ops::Range;
use std::sync::OnceLock;

use stackspy_stacks::RawFrame;
use stackspy_stacks::unwind::offset_in_program;

/// The harness's code, as offsets in the executable.
struct Functions {
    own: Vec<Range<u64>>,
    around_tests: Vec<Range<u64>>,
}

static HARNESS: OnceLock<Functions> = OnceLock::new();

#[cfg(feature = "__preloaded")]
stackspy_process::if_malloc_can_be_tracked!({
    /// From now on, a stack with a frame in `own` and none in `around_tests` is not counted.
    pub(crate) fn leave_out(own: Vec<Range<u64>>, around_tests: Vec<Range<u64>>) {
        if !own.is_empty() {
            HARNESS.get_or_init(|| Functions { own, around_tests });
        }
    }
});

/// Whether a whole stack is the harness's.
pub(super) fn owns(stack: &[RawFrame]) -> bool {
    let has_frame_in = |functions: &[Range<u64>]| {
        let mut offsets = stack.iter().filter_map(|&frame| offset_in_program(frame));
        offsets.any(|offset| functions.iter().any(|function| function.contains(&offset)))
    };
    HARNESS.get().is_some_and(|it| has_frame_in(&it.own) && !has_frame_in(&it.around_tests))
}
