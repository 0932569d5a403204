//! A scope that any thread can read and close.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::scope::ScopeSettings;
use crate::spy::open_scope::OpenScope;
use crate::{AllocReport, NotInstalled, ScopeHandle};

/// A scope that belongs to no thread, for a service to keep in a static or in its state.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() -> Result<(), stackspy::NotInstalled> {
/// let spy = stackspy::AllocSpy::builder().live(true).start_shared()?;
/// let cache = std::hint::black_box(vec![0u8; 1 << 20]);
/// let report = std::thread::scope(|threads| threads.spawn(|| spy.snapshot()).join().unwrap());
/// assert!(report.unwrap().live_bytes() >= Some(1 << 20));
/// # Ok(()) }
/// ```
///
/// On Linux, its live heap has a time axis.
#[must_use = "a scope ends when it is dropped"]
pub struct SharedAllocSpy {
    open: OpenScope,
    is_closing: AtomicBool,
}

impl SharedAllocSpy {
    pub(crate) fn start(settings: impl FnOnce() -> ScopeSettings) -> Result<Self, NotInstalled> {
        let open = OpenScope::open(settings)?;
        open.keep_time_axis();
        Ok(Self { open, is_closing: AtomicBool::new(false) })
    }

    /// A handle through which threads and futures count toward a scope that is
    /// [`entered_only`](crate::AllocSpyBuilder::entered_only).
    pub fn handle(&self) -> ScopeHandle {
        ScopeHandle::default().and(self.open.scope())
    }

    /// The report so far. `None` once the scope is closed, and in a forked child.
    pub fn snapshot(&self) -> Option<AllocReport> {
        self.open.scope().is_open().then(|| self.open.report())
    }

    /// Ends the scope. Only the first call returns the report.
    pub fn close(&self) -> Option<AllocReport> {
        if self.is_closing.swap(true, Relaxed) {
            return None;
        }
        let report = self.snapshot();
        self.open.close();
        report
    }
}

impl fmt::Debug for SharedAllocSpy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedAllocSpy").field("is_open", &self.open.scope().is_open()).finish()
    }
}
