//! The scope over all threads that `STACKSPY` asks for: it starts before `main` and reports at exit.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::{ProcessLock, lifecycle, os};
use stackspy_report::delivery;
use stackspy_report::model::{Extent, Recording};
use stackspy_report::settings::environment::Mode;
use stackspy_report::settings::startup::environment;

use super::open_scope::{NotInstalled, OpenScope};
use crate::scope::{Settings, registry};

/// `None` in a forked child, which therefore never reports what is its parent's.
static RUN: ProcessLock<Option<Run>> = ProcessLock::new();
/// Whether the crate `stackspy` is linked in, which serves the other modes.
static HAS_ALL_MODES: AtomicBool = AtomicBool::new(false);

struct Run(Option<OpenScope>);

stackspy_process::before_main!(start);

/// For `stackspy`, whose own start may come before or after ours.
pub fn start_process_run() {
    HAS_ALL_MODES.store(true, Relaxed);
    start();
}

extern "C" fn start() {
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    lifecycle::at_start(|| {
        if environment().modes.is_empty() || HAS_STARTED.swap(true, Relaxed) {
            return;
        }
        let name = stackspy_process::program_name();
        let settings = Settings { name, extent: Extent::Process, ..Settings::default() };
        let settings = settings.if_switched_on().filter(|_| environment().scopes.is_none());
        let open = |settings| OpenScope::open(|| settings).map_err(NotInstalled::warn).ok();
        let scope = settings.and_then(open);
        *RUN.lock() = Some(Run(scope));
        os::at_exit(finish_process_run);
    });
}

/// Like [`lifecycle::at_exit`], with the allocations of `work` taken from our own heap.
///
/// # Safety
/// As for that.
pub unsafe fn at_exit(work: impl FnOnce()) {
    let work = || {
        registry::arm_for_exit();
        work();
    };
    // SAFETY: The caller vouches for the work.
    unsafe { lifecycle::at_exit(work) };
}

/// Ends the scope and delivers its report, unless that has been done.
pub extern "C" fn finish_process_run() {
    if !RUN.peek(Option::is_some).unwrap_or(false) {
        return;
    }
    let report = || {
        let Some(Run(scope)) = RUN.lock().take() else { return };
        if let Some(report) = scope.map(|scope| scope.report()) {
            delivery::deliver(Recording::of(report.profile()));
        }
        let is_ours = |mode: &Mode| matches!(mode, Mode::Alloc | Mode::Live);
        if !HAS_ALL_MODES.load(Relaxed) && !environment().modes.iter().all(is_ours) {
            delivery::warn(
                "stackspy-alloc-spy serves only STACKSPY=alloc and live. For the others, depend on \
                 the crate stackspy",
            );
        }
    };
    // SAFETY: The report uses no other thread.
    unsafe { at_exit(report) };
}
