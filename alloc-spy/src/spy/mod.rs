//! Scopes as users open them.

pub(crate) mod builder;
pub(crate) mod handle;
pub(crate) mod open_scope;
pub(crate) mod shared;
pub(crate) mod totals;

use std::fmt;

use stackspy_model::{Extent, Recording};
use stackspy_process::gate::{self, Gate};
use stackspy_report::ProfileContents;
use stackspy_run::delivery;

use crate::live::stale_pointers::clear_dead_frames;
use crate::scope::scans::CallersStack;
use crate::scope::{Scope, ScopeSettings};
use crate::spy::open_scope::OpenScope;
use crate::{AllocReport, Entered, NotInstalled, ScopeHandle};

/// A scope that records the allocations of the thread that opened it.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() -> Result<(), stackspy::NotInstalled> {
/// // Inert unless STACKSPY names `alloc` or `live`; then it prints when closed or dropped.
/// let spy = stackspy::AllocSpy::open("parse");
/// let words: Vec<&str> = "a b c".split(' ').collect();
/// spy.close();
///
/// // Always records, and prints nothing.
/// let spy = stackspy::AllocSpy::builder().live(true).start()?;
/// drop(std::hint::black_box(vec![0u8; 1000]));
/// assert_eq!(spy.close().unwrap().peak_bytes(), Some(1000));
/// # Ok(()) }
/// ```
///
/// Scopes nest, and may end in any order.
#[must_use = "a scope ends when it is dropped"]
pub struct AllocSpy {
    active: Option<ActiveScope>,
}

struct ActiveScope {
    entered: Entered,
    /// The scopes around this one, and then this one.
    handle: ScopeHandle,
    open: OpenScope,
}

impl AllocSpy {
    pub(crate) fn inert() -> Self {
        Self { active: None }
    }

    pub(crate) fn start(settings: impl FnOnce() -> ScopeSettings) -> Result<Self, NotInstalled> {
        Self::start_hiding(settings, false)
    }

    fn start_hiding(
        settings: impl FnOnce() -> ScopeSettings,
        hides_outer: bool,
    ) -> Result<Self, NotInstalled> {
        let open = OpenScope::open(settings)?;
        let enters = open.scope().settings.extent != Extent::EnteredThreads;
        let handle = ScopeHandle::current().and(open.scope());
        let entered =
            if enters { Entered::innermost(&handle, hides_outer) } else { Entered::nothing() };
        Ok(Self { active: Some(ActiveScope { entered, handle, open }) })
    }

    /// Runs `work` in a scope that prints nothing. The caller closes it, since unoptimised code
    /// would keep room for copies of a report in the frames that `work` runs under.
    pub(crate) fn around<T>(
        settings: impl FnOnce() -> ScopeSettings,
        work: impl FnOnce() -> T,
    ) -> Result<(T, Self), NotInstalled> {
        // Inside `unrecorded`, the work counts for this scope alone.
        let is_hidden = matches!(gate::current(), Gate::Unrecorded | Gate::OwnWork);
        let spy = Self::start_hiding(settings, is_hidden)?;
        let result = {
            let _recording = gate::recording();
            work()
        };
        Ok((result, spy))
    }

    /// Closes a scope that is not inert.
    pub(crate) fn into_report(self) -> AllocReport {
        self.close().expect("a started scope has a report")
    }

    /// Closes a scope that is not inert, and whose work has all run below this address on the stack.
    pub(crate) fn into_report_above(mut self, address: usize) -> AllocReport {
        let active = self.active.take().expect("a started scope has a report");
        active.close_with(CallersStack::From(address))
    }

    pub(crate) fn scope(&self) -> Option<&Scope> {
        self.active.as_ref().map(|active| &**active.open.scope())
    }

    /// Whether the scope records.
    pub fn is_enabled(&self) -> bool {
        self.active.is_some()
    }

    /// A handle through which other threads and futures count toward this scope and those around
    /// it. The handle of an inert scope does nothing.
    pub fn handle(&self) -> ScopeHandle {
        self.active.as_ref().map(|active| active.handle.clone()).unwrap_or_default()
    }

    /// The report so far, if the scope records. The scope stays open.
    #[inline(always)]
    pub fn snapshot(&self) -> Option<AllocReport> {
        clear_dead_frames();
        self.active.as_ref().map(|active| active.open.report())
    }

    /// Ends the scope, and returns its report if it was recording.
    #[inline(always)]
    pub fn close(mut self) -> Option<AllocReport> {
        clear_dead_frames();
        self.active.take().map(ActiveScope::close)
    }
}

impl ActiveScope {
    fn is_printed(&self) -> bool {
        self.open.scope().settings.is_printed
    }

    fn close(self) -> AllocReport {
        self.close_with(CallersStack::InUse)
    }

    fn close_with(self, callers_stack: CallersStack) -> AllocReport {
        let prints = self.is_printed() && self.open.scope().is_open();
        drop(self.entered);
        let report = self.open.report_with(callers_stack);
        drop(self.open);
        if prints {
            delivery::deliver(Recording::of(report.profile()));
        }
        report
    }
}

impl Drop for AllocSpy {
    fn drop(&mut self) {
        clear_dead_frames();
        self.active.take().filter(ActiveScope::is_printed).map(ActiveScope::close);
    }
}

impl fmt::Debug for AllocSpy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllocSpy").field("is_enabled", &self.is_enabled()).finish()
    }
}

/// Runs `work` and returns what it allocated on this thread. It always records, and exactly.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() {
/// let (numbers, report) = stackspy::measure(|| std::hint::black_box(vec![0u32; 100]));
/// assert_eq!((report.allocations(), report.bytes()), (1, 400));
/// println!("{report}");
/// # }
/// ```
///
/// # Panics
/// If stackspy [cannot count](NotInstalled).
#[track_caller]
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, AllocReport) {
    match AllocSpy::around(|| ScopeSettings::exact("measure").with_environment(), work) {
        Ok((result, spy)) => (result, spy.into_report()),
        Err(error) => panic!("{error}"),
    }
}
