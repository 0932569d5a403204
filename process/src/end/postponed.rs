//! Lets a command finish a piece of work before it reports on a signal.

use std::sync::atomic::Ordering::SeqCst;

use super::signal_timing::POSTPONEMENTS;
use super::{last_report, signals};

/// Holds back the report on a fatal signal until this guard is dropped. A later signal still ends
/// the process. On Linux the deadline does too, except after Ctrl-C, which the user can press again.
#[must_use]
pub struct PostponedSignals(());

impl PostponedSignals {
    /// Postpones signals from now on.
    #[expect(clippy::new_without_default, reason = "it changes how the process ends")]
    pub fn new() -> Self {
        POSTPONEMENTS.fetch_add(1, SeqCst);
        Self(())
    }
}

impl Drop for PostponedSignals {
    fn drop(&mut self) {
        // A signal that comes after the count has fallen is not postponed, so none is missed.
        POSTPONEMENTS.fetch_sub(1, SeqCst);
        if signals::has_come() && last_report::is_owed() {
            last_report::make_once(|| {});
        }
        signals::die_if_signalled();
    }
}
