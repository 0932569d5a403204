//! Makes one last report, however the program ends: by `exit`, by a signal, by `_exit` or by `exec`.

mod last_report;
mod postponed;
mod signal_timing;

crate::if_supported_linux!({
    mod disguise;
    mod fatal_signals;
    mod imports;
    mod interrupted;
    mod trampolines;
    mod unwind_index;
    use fatal_signals as signals;
    pub use interrupted::may_start_threads;

    fn redirect_calls() {
        trampolines::report_before_endings();
        disguise::hide_handlers();
    }
} else {
    crate::if_supported_windows!({
        mod console;
        use console as signals;
    } else {
        mod other;
        use other as signals;
    });

    fn redirect_calls() {}
});

use std::panic::catch_unwind;

pub use self::last_report::LastReport;
pub use self::postponed::PostponedSignals;
pub use crate::copies::Ending;
use crate::{copies, gate, is_forked_child, os, own_work};
pub use signals::{catch_fatal_signals, catch_fatal_signals_of_command, expect_abort, is_caught};

/// Has the report made at the end of this process. Only the first call counts.
///
/// # Safety
/// The frames of the report's `make` may never be dropped, so it must lend nothing to other threads.
pub unsafe fn report_at_end(report: LastReport) {
    // SAFETY: The caller vouches for the report.
    if unsafe { last_report::set(report) } {
        copies::offer_run(&copies::Run { stop, report_before });
        os::at_exit(on_exit);
        redirect_calls();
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

extern "C" fn stop() {
    if let Some(report) = last_report::owed().filter(|report| (report.is_wanted)()) {
        let _own_work = gate::own_work();
        let _ = catch_unwind(report.stop);
    }
}

extern "C" fn report_before(ending: Ending) {
    let Some(report) = last_report::owed() else { return };
    if gate::is_own_work() || !(report.is_wanted_before)(ending) {
        return;
    }
    // A handler may make these calls whatever it has interrupted, and a report might then hang.
    if signals::may_be_in_handler() {
        // Some libraries block all signals around a fork, and their children must print nothing.
        if !is_forked_child() {
            os::write_stderr(b"stackspy: no report: a signal handler called _exit or exec\n");
        }
        return;
    }
    match ending {
        Ending::Exit => on_exit(),
        Ending::Replacement => drop(catch_unwind(|| own_work(report.make_and_go_on))),
    }
}
