//! The report at the end of the process, which only one thread gets to make. Runs in the signal
//! handler.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU32};

use crate::copies::Ending;
use crate::fork::AtomicGeneration;
use crate::{copies, lifecycle};

const NOT_BEGUN: u8 = 0;
const BEGUN: u8 = 1;
const DONE: u8 = 2;

static STAGE: AtomicU8 = AtomicU8::new(NOT_BEGUN);
static REPORT: OnceLock<LastReport> = OnceLock::new();
/// The id of the process that owes the report. The generation would not do: a child of `vfork` has
/// its parent's.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static GENERATION: AtomicGeneration = AtomicGeneration::new();

/// The functions that make the report at the end of the process.
pub struct LastReport {
    /// Whether there may be anything to report. This runs in a signal handler.
    pub is_wanted: fn() -> bool,
    /// Whether there may be anything to report before such a call. This runs in a signal handler.
    pub is_wanted_before: fn(Ending) -> bool,
    /// Stops recording. This may run several times.
    pub stop: fn(),
    /// Makes the report, after `stop`, inside [`lifecycle::at_exit`].
    pub make: fn(),
    /// Reports what has been recorded so far, and lets the recording go on.
    pub make_and_go_on: fn(),
}

/// Sets the report, and says whether it is the first. Any later one is ignored.
///
/// # Safety
/// As for [`lifecycle::at_exit`].
pub(super) unsafe fn set(report: LastReport) -> bool {
    let is_first = REPORT.set(report).is_ok();
    if is_first {
        take_over();
    }
    is_first
}

/// Makes this process the one that owes the report.
pub(super) fn take_over() {
    GENERATION.set_current();
    STAGE.store(NOT_BEGUN, SeqCst);
    PROCESS.store(std::process::id(), SeqCst);
}

/// Whether the report is this process's, and not a parent's.
pub(super) fn is_of_this_process() -> bool {
    PROCESS.load(SeqCst) == std::process::id()
}

/// The report, if this process is yet to make it, or is making it.
pub(super) fn owed() -> Option<&'static LastReport> {
    REPORT.get().filter(|_| !is_done() && is_of_this_process() && GENERATION.is_current())
}

/// Whether this process has a report with something in it to make, or is making it.
pub(super) fn is_owed() -> bool {
    owed().is_some_and(|report| (report.is_wanted)())
}

pub(super) fn is_done() -> bool {
    STAGE.load(SeqCst) == DONE
}

crate::if_supported_linux!({
    pub(super) fn is_under_way() -> bool {
        STAGE.load(SeqCst) == BEGUN
    }
});

/// Runs `prepare` and the report on a spare stack. Returns false if another call has begun it.
pub(super) fn make_once(prepare: fn()) -> bool {
    if STAGE.compare_exchange(NOT_BEGUN, BEGUN, SeqCst, SeqCst).is_err() {
        return false;
    }
    let work = || {
        prepare();
        if let Some(report) = REPORT.get() {
            copies::runs().for_each(|run| (run.stop)());
            (report.make)();
        }
    };
    // SAFETY: The caller of `set` vouches for the report.
    unsafe { lifecycle::at_exit(work) };
    STAGE.store(DONE, SeqCst);
    true
}
