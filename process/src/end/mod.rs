//! Makes one last report, whether the process exits or is ended by a signal.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod fatal_signals;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod interrupted;
/// Here, signals are left as they are.
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod fatal_signals {
    /// Does nothing.
    pub fn catch_fatal_signals() {}

    /// Does nothing.
    pub fn expect_abort() {}

    /// Never.
    pub fn is_caught(_: std::ffi::c_int) -> bool {
        false
    }

    pub(super) fn die_if_signalled() {}
}

use std::sync::Mutex;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

pub use self::fatal_signals::*;
use crate::{Generation, lifecycle, lock, os};

const NOT_BEGUN: u8 = 0;
const BEGUN: u8 = 1;
const DONE: u8 = 2;

static STAGE: AtomicU8 = AtomicU8::new(NOT_BEGUN);
/// Locked only before `main`, and by whoever has begun the report.
static REPORT: Mutex<Option<fn()>> = Mutex::new(None);
/// A child of `vfork` has the generation of its parent, but not its id.
static OWNER: std::sync::OnceLock<(u32, Generation)> = std::sync::OnceLock::new();

/// Has `report` run in [`lifecycle::at_exit`] at the end of this process, and not of its children.
/// It takes the place of an earlier one. Call it only before `main`.
///
/// # Safety
/// As for [`lifecycle::at_exit`].
pub unsafe fn report_at_end(report: fn()) {
    OWNER.get_or_init(|| (std::process::id(), Generation::current()));
    if lock(&REPORT).replace(report).is_none() {
        os::at_exit(on_exit);
    }
}

/// Whether this process has a report to make, or is making it.
fn is_report_owed() -> bool {
    let is_owner = |&(process, generation): &(u32, Generation)| {
        process == std::process::id() && generation.is_current()
    };
    STAGE.load(SeqCst) != DONE && OWNER.get().is_some_and(is_owner)
}

/// Runs `prepare` and the report on our own stack. Returns false if another call has begun it.
fn report_once(prepare: fn()) -> bool {
    if STAGE.compare_exchange(NOT_BEGUN, BEGUN, SeqCst, SeqCst).is_err() {
        return false;
    }
    let work = || {
        prepare();
        let report = lock(&REPORT).take();
        report.into_iter().for_each(|report| report());
    };
    // SAFETY: The caller of `report_at_end` vouches for the report.
    unsafe { lifecycle::at_exit(work) };
    STAGE.store(DONE, SeqCst);
    true
}

extern "C" fn on_exit() {
    if is_report_owed() {
        report_once(|| {});
    }
    fatal_signals::die_if_signalled();
}
