//! Makes one last report, however the program ends: by `exit`, by a signal, by `_exit` or by `exec`.

mod last_report;

crate::if_supported_linux!({
    mod fatal_signals;
    mod imports;
    mod interrupted;
    mod trampolines;
    use fatal_signals as signals;
    pub use interrupted::may_start_threads;
} else {
    mod other;
    use other as signals;
});

use std::panic::catch_unwind;

pub use self::last_report::LastReport;
use crate::{copies, gate, lifecycle, os, own_work};
pub use signals::{
    PostponedSignals, catch_fatal_signals, catch_fatal_signals_of_command, expect_abort, is_caught,
};

/// A call that ends the program, and runs no exit handler. Other copies of stackspy get these
/// values, so they may never change.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Ending {
    /// `_exit`.
    Exit = 0,
    /// `exec` or `daemon`. The program goes on if the call fails.
    Replacement = 1,
}

/// Has the report made at the end of this process. Only the first call counts.
///
/// # Safety
/// The frames of the report's `make` may never be dropped, so it must lend nothing to other threads.
pub unsafe fn report_at_end(report: LastReport) {
    // SAFETY: The caller vouches for the report.
    if unsafe { last_report::set(report) } {
        copies::join();
        os::at_exit(on_exit);
        crate::if_supported_linux!({
            use trampolines::report_before_endings as watch_endings;
        } else {
            fn watch_endings() {}
        });
        watch_endings();
    }
}

/// Makes a forked child owe a report of its own. Call this in its fork handler.
pub fn owe_report_in_child() {
    signals::forget_signals_of_parent();
    last_report::take_over();
}

extern "C" fn on_exit() {
    if last_report::is_owed() {
        last_report::make_once(|| {});
    }
    signals::die_if_signalled();
}

pub(crate) extern "C" fn stop_this_copy() {
    if let Some(report) = last_report::owed().filter(|report| (report.is_wanted)()) {
        let _own_work = gate::own_work();
        let _ = catch_unwind(report.stop);
    }
}

pub(crate) extern "C" fn report_this_copy_before(ending: Ending) {
    let Some(report) = last_report::owed() else { return };
    if gate::is_own_work() || !(report.is_wanted_before)(ending) {
        return;
    }
    // A handler may make these calls whatever it has interrupted, and a report might then hang.
    if signals::may_be_in_handler() {
        // Some libraries block all signals around a fork, and their children must print nothing.
        if !lifecycle::is_forked_child() {
            os::write_stderr(b"stackspy: no report: a signal handler called _exit or exec\n");
        }
        return;
    }
    match ending {
        Ending::Exit => on_exit(),
        Ending::Replacement => drop(catch_unwind(|| own_work(report.make_and_go_on))),
    }
}
