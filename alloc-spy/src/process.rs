//! The allocations of the run that `STACKSPY` has started, as far as it has got.

use stackspy_model::{Extent, Recording};
use stackspy_process::{ProcessLock, gate};
use stackspy_report::ProfileContents;
use stackspy_run::{Instrument, Report, Role, environment};

use crate::hook::reach;
use crate::report::AllocReport;
use crate::scope::scans::CallersStack;
use crate::scope::{ScopeSettings, registry};
use crate::spy::open_scope::{NotInstalled, OpenScope};

/// The scope over all threads. A forked child finds none, and so never reports what is its parent's.
static SCOPE: ProcessLock<Option<&'static OpenScope>> = ProcessLock::new();

fn open_scope() -> Option<&'static OpenScope> {
    SCOPE.lock().filter(|open| open.scope().is_open())
}

/// What `STACKSPY=alloc` or `live` has recorded so far. Any thread may ask, and the run goes on.
///
/// The result is `None` without those modes, and with `STACKSPY_SCOPE`. In a forked child it holds
/// what the child has allocated, and is `None` until it has. A live heap that has no time axis yet
/// gets one from the first call on.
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

    fn prepare(&self) {
        stackspy_stacks::unwind::prepare_process();
    }

    fn start(&self) {
        if environment().process_modes().is_empty() {
            return;
        }
        // A fork handler cannot find this out.
        if reach::is_installed() {
            reach::serves_library();
        }
        self.start_without_threads();
        open_scope().into_iter().for_each(OpenScope::start_threads);
    }

    fn after_fork(&self) {
        if reach::is_known_to_be_installed() {
            registry::watch_child();
        }
    }

    fn start_without_threads(&self) {
        let mut scope = SCOPE.lock();
        if scope.is_some() {
            return;
        }
        let name = stackspy_process::process_title();
        let settings = ScopeSettings { name, extent: Extent::Process, ..ScopeSettings::default() };
        match settings.if_switched_on().map(|settings| OpenScope::open(|| settings)) {
            Some(Ok(open)) => *scope = Some(Box::leak(Box::new(open))),
            Some(Err(not_installed)) => NotInstalled::warn(not_installed),
            None => {}
        }
    }

    fn live_bytes(&self) -> u64 {
        let heap = open_scope().and_then(|open| open.scope().live.as_ref());
        let _in_hook = gate::in_hook();
        heap.map_or(0, |heap| heap.bytes())
    }

    fn allocated_bytes(&self) -> u64 {
        open_scope().map_or(0, |open| open.scope().totals().bytes)
    }

    fn snapshot(&self) -> Vec<Report> {
        Vec::from_iter(open_scope().map(|open| named(open.report())))
    }

    fn sums(&self) -> Vec<Report> {
        Vec::from_iter(open_scope().map(|open| open.sums().into()))
    }

    /// From here on, the last report takes its memory from our own heap.
    fn stop(&self) {
        registry::arm_for_exit();
    }

    fn finish(&self) -> Vec<Report> {
        let Some(open) = open_scope() else { return Vec::new() };
        let report = open.report_with(CallersStack::AtExit);
        // Closing first gives back memory that naming needs.
        open.close();
        vec![named(report)]
    }
}

fn named(report: AllocReport) -> Report {
    Recording::from_profile(report.into_profile()).into()
}
