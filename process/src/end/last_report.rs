//! The report at the end of the process, which only one thread gets to make. Runs in the signal
//! handler.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use crate::{Generation, lifecycle};

const NOT_BEGUN: u8 = 0;
const BEGUN: u8 = 1;
const DONE: u8 = 2;

static STAGE: AtomicU8 = AtomicU8::new(NOT_BEGUN);
static REPORT: OnceLock<LastReport> = OnceLock::new();

struct LastReport {
    make: fn(),
    /// The id of the process that owes the report. The generation would not do: a child of `vfork`
    /// has its parent's.
    process: u32,
    generation: Generation,
}

/// Sets the function that makes the report, and says whether it is the first. Any later one is
/// ignored.
///
/// # Safety
/// As for [`lifecycle::at_exit`].
pub(super) unsafe fn set(make: fn()) -> bool {
    let (process, generation) = (std::process::id(), Generation::current());
    REPORT.set(LastReport { make, process, generation }).is_ok()
}

/// Whether the report was set by this process, and not by a parent.
pub(super) fn is_of_this_process() -> bool {
    REPORT.get().is_some_and(|report| report.process == std::process::id())
}

/// Whether this process has a report to make, or is making it.
pub(super) fn is_owed() -> bool {
    let is_current = REPORT.get().is_some_and(|report| report.generation.is_current());
    !is_done() && is_of_this_process() && is_current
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
            (report.make)();
        }
    };
    // SAFETY: The caller of `set` vouches for the report.
    unsafe { lifecycle::at_exit(work) };
    STAGE.store(DONE, SeqCst);
    true
}
