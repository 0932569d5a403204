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

pub(super) fn has_come() -> bool {
    false
}

pub(super) fn die_if_signalled() {}

pub(super) fn forget_signals_of_parent() {}

pub(super) fn may_be_in_handler() -> bool {
    false
}
