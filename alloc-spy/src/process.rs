//! The allocations of the run that `STACKSPY` has started, as far as it has got.

use std::sync::OnceLock;

use stackspy_model::{Extent, Recording};
use stackspy_report::ProfileContents;
use stackspy_run::{Instrument, Report, Role, environment};

use crate::report::AllocReport;
use crate::scope::{ScopeSettings, registry};
use crate::spy::open_scope::{NotInstalled, OpenScope};

/// The scope over all threads, which starts before `main`.
static SCOPE: OnceLock<OpenScope> = OnceLock::new();

/// The run's scope. It is `None` in a forked child, which therefore never reports what is its
/// parent's.
fn open_scope() -> Option<&'static OpenScope> {
    SCOPE.get().filter(|open| open.scope().is_open())
}

/// What `STACKSPY=alloc` or `live` has recorded so far. Any thread may ask, and the run goes on.
///
/// The result is `None` without those modes, with `STACKSPY_SCOPE`, and in a forked child. A live
/// heap that has no time axis yet gets one from the first call on.
pub fn allocations() -> Option<AllocReport> {
    let open = open_scope()?;
    open.keep_time_axis();
    Some(open.report())
}

struct ProcessAllocations;

stackspy_run::register!(ProcessAllocations);

impl Instrument for ProcessAllocations {
    fn role(&self) -> Role {
        Role::Allocations
    }

    fn start(&self) {
        if environment().process_modes().is_empty() {
            return;
        }
        let name = stackspy_process::program_name();
        let settings = ScopeSettings { name, extent: Extent::Process, ..ScopeSettings::default() };
        match settings.if_switched_on().map(|settings| OpenScope::open(|| settings)) {
            Some(Ok(open)) => _ = SCOPE.set(open),
            Some(Err(not_installed)) => NotInstalled::warn(not_installed),
            None => {}
        }
    }

    fn snapshot(&self) -> Vec<Report> {
        Vec::from_iter(open_scope().map(|open| named(&open.report())))
    }

    /// From here on, the last report takes its memory from our own heap.
    fn stop(&self) {
        registry::arm_for_exit();
    }

    fn finish(&self) -> Vec<Report> {
        let Some(open) = open_scope() else { return Vec::new() };
        let report = open.report();
        // Closing first gives back memory that naming needs.
        open.close();
        vec![named(&report)]
    }
}

fn named(report: &AllocReport) -> Report {
    Recording::from_profile(report.named()).into()
}
