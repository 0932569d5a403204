//! On the other platforms, signals are left as they are.

use std::ffi::c_int;

/// Does nothing.
pub fn catch_fatal_signals() {}

/// Does nothing.
pub fn catch_fatal_signals_of_command() {}

/// Does nothing.
pub fn expect_abort() {}

/// Always false, since no signal is caught on this platform.
pub fn is_caught(_: c_int) -> bool {
    false
}

/// A guard that does nothing, since no signal is caught on this platform.
pub struct PostponedSignals;

impl PostponedSignals {
    /// Does nothing.
    #[expect(clippy::new_without_default, reason = "as on Linux")]
    pub fn new() -> Self {
        Self
    }
}

pub(super) fn die_if_signalled() {}

pub(super) fn forget_signals_of_parent() {}

pub(super) fn may_be_in_handler() -> bool {
    false
}
