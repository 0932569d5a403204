//! Reports when Ctrl-C, Ctrl-Break or the closing of its console would have ended the process.
//!
//! Windows calls the handlers on a new thread, the latest first, until one takes the event. Ours is
//! there before `main`, so it is called only if none of the host's has.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

use super::last_report;
use super::signal_timing::{DEADLINE, DUPLICATES_WITHIN, POSTPONEMENTS};
use crate::{lifecycle, os};

const NOT_TAKEN: BOOL = 0;
const TAKEN: BOOL = 1;

static FIRST_EVENT: OnceLock<Instant> = OnceLock::new();

/// Installs our handler. A library does not, since it would come before the handlers of the program.
pub fn catch_fatal_signals() {
    if !os::images::is_in_library() {
        // SAFETY: The handler has the type that Windows calls, and stays loaded.
        unsafe { SetConsoleCtrlHandler(Some(on_event), 1) };
    }
}

/// Does nothing: a command of stackspy's catches what any program does.
pub fn catch_fatal_signals_of_command() {}

/// Does nothing, since an abort cannot be caught on this platform.
pub fn expect_abort() {}

/// Always false, since no signal has a handler of ours.
pub fn is_caught(_: c_int) -> bool {
    false
}

pub(super) fn has_come() -> bool {
    FIRST_EVENT.get().is_some()
}

/// If the event is not taken, Windows' own handler ends the process.
extern "system" fn on_event(event: u32) -> BOOL {
    if !matches!(event, CTRL_C_EVENT | CTRL_BREAK_EVENT | CTRL_CLOSE_EVENT) {
        return NOT_TAKEN;
    }
    if FIRST_EVENT.set(Instant::now()).is_err() {
        let insists = FIRST_EVENT.get().is_some_and(|first| first.elapsed() > DUPLICATES_WITHIN);
        return if insists { NOT_TAKEN } else { TAKEN };
    }
    // Another thread may be making the report, or be about to.
    while last_report::is_owed() {
        if POSTPONEMENTS.load(SeqCst) > 0 || !last_report::make_once(|| {}) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    NOT_TAKEN
}

/// If an event has come, waits for its thread to end the process.
pub(super) fn die_if_signalled() {
    if let Some(first) = FIRST_EVENT.get().filter(|_| !lifecycle::works_at_exit()) {
        std::thread::sleep(DEADLINE.saturating_sub(first.elapsed()));
    }
}

pub(super) fn forget_signals_of_parent() {}

pub(super) fn may_be_in_handler() -> bool {
    false
}
