//! Where we cannot switch stacks, all work stays on the host's.

use super::stack_bytes::{Room, Unfinished};

/// Always true.
#[inline(always)]
pub fn has_room(_: Room) -> bool {
    true
}

/// Runs `work`.
#[inline(always)]
pub fn with_room<T>(_: Room, work: impl FnOnce() -> T) -> T {
    work()
}

/// Runs `work` to its end.
///
/// # Safety
/// It is always sound here, and unsafe only to match the other platforms.
pub unsafe fn run_abandonable(work: impl FnOnce()) -> Result<(), Unfinished> {
    work();
    Ok(())
}

/// Does nothing.
pub fn abandon() {}

/// Never so.
pub fn is_spare(_: usize) -> bool {
    false
}
