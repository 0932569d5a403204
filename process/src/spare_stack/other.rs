//! Where we cannot switch stacks, all work stays on the host's.

use super::stack_bytes::{StackBytes, Unfinished};

/// Always true, since there is no other stack to switch to.
#[inline(always)]
pub fn has_stack(_: StackBytes) -> bool {
    true
}

/// Runs `work`.
#[inline(always)]
pub fn with_stack<T>(_: StackBytes, work: impl FnOnce() -> T) -> T {
    work()
}

/// Runs `work` to its end.
///
/// # Safety
/// The call is always sound here, and unsafe only to match the other platforms.
pub unsafe fn run_abandonable(work: impl FnOnce()) -> Result<(), Unfinished> {
    work();
    Ok(())
}

/// Does nothing.
pub fn abandon() {}

/// Always false, since there are no spare stacks.
pub fn is_spare(_: usize) -> bool {
    false
}
