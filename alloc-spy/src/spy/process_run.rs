//! The scope over all threads that `STACKSPY` asks for: it starts before `main` and reports at the end.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::{end, lifecycle};
use stackspy_report::delivery;
use stackspy_report::model::{Extent, Recording};
use stackspy_report::settings::environment::Mode;
use stackspy_report::settings::startup::environment;

use super::open_scope::{NotInstalled, OpenScope};
use crate::AllocReport;
use crate::scope::{Settings, registry};

static RUN: OnceLock<OpenScope> = OnceLock::new();
/// Whether the crate `stackspy` is linked in, which serves the other modes.
static HAS_ALL_MODES: AtomicBool = AtomicBool::new(false);

stackspy_process::before_main!(start);

/// For `stackspy`, whose own start may come before or after ours.
pub fn start_for_all_modes() {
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
        // SAFETY: The report uses no other thread.
        unsafe { end::report_at_end(report_at_end) };
        if let Some(scope) = settings.and_then(open) {
            RUN.get_or_init(|| scope);
            end::catch_fatal_signals();
        }
    });
}

/// `None` in a forked child, which therefore never reports what is its parent's.
fn open_run() -> Option<&'static OpenScope> {
    RUN.get().filter(|run| run.scope().is_open())
}

/// Whether allocations are being recorded.
pub fn is_open() -> bool {
    open_run().is_some()
}

/// Gives a live heap a time axis from now on.
pub fn keep_time_axis() {
    open_run().into_iter().for_each(OpenScope::keep_time_axis);
}

/// What has been recorded so far.
pub fn report() -> Option<AllocReport> {
    open_run().map(OpenScope::report)
}

/// The same, with names.
pub fn recording() -> Option<Recording> {
    report().map(|report| Recording::from_profile(report.named()))
}

/// Has the report at the end take its memory from our own heap. Call it first in that report.
pub fn begin_last_report() {
    registry::arm_for_exit();
}

/// Ends the scope, and returns all that it has recorded.
pub fn finish() -> Option<Recording> {
    let run = open_run()?;
    let report = run.report();
    // First, since naming needs the memory.
    run.close();
    Some(Recording::from_profile(report.named()))
}

fn report_at_end() {
    begin_last_report();
    finish().iter().for_each(delivery::deliver);
    let environment = environment();
    let is_ours = |mode: &Mode| matches!(mode, Mode::Alloc | Mode::Live);
    if HAS_ALL_MODES.load(Relaxed) {
        return;
    }
    if !environment.modes.iter().all(is_ours) {
        delivery::warn(
            "stackspy-alloc-spy serves only STACKSPY=alloc and live. For the others, depend on \
             the crate stackspy",
        );
    }
    if environment.writes_while_running() || environment.serve_at.is_some() {
        delivery::warn(
            "stackspy-alloc-spy reports only at the end. For STACKSPY_EVERY, STACKSPY_SIGNAL and \
             STACKSPY_SERVE, depend on the crate stackspy",
        );
    }
}
