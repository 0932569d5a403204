//! Which signal the clocks send. Runs in the signal handler.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

static SIGNAL: AtomicI32 = AtomicI32::new(libc::SIGURG);

pub(super) fn move_ticks_to_sigwinch() {
    SIGNAL.store(libc::SIGWINCH, Relaxed);
}

/// The signal that ticks are now.
pub(super) fn tick_signal() -> c_int {
    SIGNAL.load(Relaxed)
}
