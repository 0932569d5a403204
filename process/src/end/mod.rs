//! Makes one last report, whether the process exits or is ended by a signal.

mod last_report;

crate::if_supported_linux!({
    mod fatal_signals;
    mod interrupted;
    use fatal_signals as signals;
} else {
    mod other;
    use other as signals;
});

use crate::os;
pub use signals::{
    PostponedSignals, catch_fatal_signals, catch_fatal_signals_of_command, expect_abort, is_caught,
};

/// Has `report` run in [`at_exit`](crate::lifecycle::at_exit) at the end of this process, and not
/// of its children. Only the first call counts.
///
/// # Safety
/// The frames of `report` may never be dropped, so it must lend nothing to other threads.
pub unsafe fn report_at_end(report: fn()) {
    // SAFETY: The caller vouches for the report.
    if unsafe { last_report::set(report) } {
        os::at_exit(on_exit);
    }
}

extern "C" fn on_exit() {
    if last_report::is_owed() {
        last_report::make_once(|| {});
    }
    signals::die_if_signalled();
}
