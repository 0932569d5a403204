//! Reports when Ctrl-C, Ctrl-Break or the closing of its console would have ended the process.
//!
//! Windows calls the handlers on a new thread, the latest first, until one takes the event. Ours is
//! there before `main`, so it is called only if none of the host's has.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use windows_sys::Win32::System::Console::{
    CTRL_BREAK_EVENT, CTRL_C_EVENT, CTRL_CLOSE_EVENT, SetConsoleCtrlHandler,
};
use windows_sys::core::BOOL;

use super::last_report;
use crate::{lifecycle, os};

/// Events within this time count as one. A later one means that the user insists.
const DUPLICATES_WITHIN: Duration = Duration::from_secs(1);
/// The longest that the program's own exit waits for the report.
const DEADLINE: Duration = Duration::from_secs(20);
const NOT_TAKEN: BOOL = 0;
const TAKEN: BOOL = 1;

static FIRST_EVENT: OnceLock<Instant> = OnceLock::new();
/// How many [`PostponedSignals`] exist.
static POSTPONEMENTS: AtomicUsize = AtomicUsize::new(0);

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

/// Holds back the report on an event until this guard is dropped. A later event still ends the process.
#[must_use]
pub struct PostponedSignals(());

impl PostponedSignals {
    /// Postpones events from now on.
    #[expect(clippy::new_without_default, reason = "it changes how the process ends")]
    pub fn new() -> Self {
        POSTPONEMENTS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for PostponedSignals {
    fn drop(&mut self) {
        if FIRST_EVENT.get().is_some() && last_report::is_owed() {
            last_report::make_once(|| {});
        }
        POSTPONEMENTS.fetch_sub(1, SeqCst);
        die_if_signalled();
    }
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
