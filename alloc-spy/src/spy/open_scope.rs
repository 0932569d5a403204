//! Opens a scope, if stackspy is the global allocator, and closes it again.

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;
use stackspy_model::{Extent, Recording, Sample};
use stackspy_process::{copies, gate, lock, os, own_work, prepare_thread_names};
use stackspy_run::stderr;
use stackspy_stacks::guest;
use stackspy_stacks::labels::{self, EntryLog};

use crate::AllocReport;
use crate::hook::{self, reach};
use crate::live::stale_pointers::clear_dead_frames;
use crate::scan::Scanner;
use crate::scope::readings::ReadingThread;
use crate::scope::scans::{CallersStack, Findings, NOT_SCANNED};
use crate::scope::{LIBRARY_UNSEEN, Scope, ScopeSettings, Snapshot, StackCounts, registry};

stackspy_process::if_malloc_can_be_tracked!({
    use crate::hook::malloc::cover_deep_binding;
} else {
    fn cover_deep_binding() {}
});

/// The global allocator is not stackspy's, so nothing could be recorded.
///
/// This is also the error where the standard library is linked dynamically. That library then has
/// an allocator of its own, so counts would be too low.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotInstalled {
    is_only_for_library: bool,
}

impl fmt::Display for NotInstalled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_only_for_library {
            LIBRARY_UNSEEN
        } else {
            "stackspy is not the global allocator. Add this line to the program or test: \
             #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();"
        })
    }
}

impl std::error::Error for NotInstalled {}

impl NotInstalled {
    /// Tells the user, once in a process.
    pub(crate) fn warn(self) {
        use std::sync::atomic::{AtomicBool, Ordering};
        static WARNED: AtomicBool = AtomicBool::new(false);
        if !WARNED.swap(true, Ordering::Relaxed) {
            stderr::warn(self);
        }
    }
}

/// Owns a scope, and closes it when dropped.
pub(crate) struct OpenScope {
    /// The scope and its helpers, which are dropped with the gate at `InHook`.
    parts: ManuallyDrop<Parts>,
}

struct Parts {
    scope: Arc<Scope>,
    reader: OnceBox<Option<ReadingThread>>,
    scanner: OnceBox<Result<Scanner, String>>,
    /// The entries of labels, if the scope watches all threads, and until it is closed.
    entries: Mutex<Option<EntryLog>>,
}

impl OpenScope {
    pub(crate) fn open(settings: impl FnOnce() -> ScopeSettings) -> Result<Self, NotInstalled> {
        own_work(|| {
            // From here on, threads may have a destructor of ours.
            os::stay_loaded();
            // A preloaded copy must not take our blocks for the program's.
            copies::join();
            let mut settings = settings();
            if !reach::is_installed() {
                return Err(NotInstalled { is_only_for_library: false });
            }
            settings.misses_library = !reach::serves_library();
            // A printed report can say what it lacks, and a number that a test checks cannot.
            if settings.misses_library && !settings.is_printed {
                return Err(NotInstalled { is_only_for_library: true });
            }
            cover_deep_binding();
            guest::send_supplied_stacks_to_allocator(hook::receive_guest_stack);
            let scope = Arc::new(Scope::new(settings));
            if scope.by_thread {
                prepare_thread_names();
            }
            registry::open(&scope);
            let entries = Mutex::new(scope.watches_all_threads().then(EntryLog::start));
            let parts = ManuallyDrop::new(Parts {
                scope,
                reader: OnceBox::new(),
                scanner: OnceBox::new(),
                entries,
            });
            let open = Self { parts };
            // The run starts its threads in a step of its own.
            if open.scope().settings.extent != Extent::Process {
                open.start_threads();
            }
            Ok(open)
        })
    }

    pub(crate) fn scope(&self) -> &Arc<Scope> {
        &self.parts.scope
    }

    /// Starts the threads that the scope's settings need.
    pub(crate) fn start_threads(&self) {
        let Parts { scope, scanner, .. } = &*self.parts;
        if scope.settings.wants_time_axis() {
            self.keep_time_axis();
        }
        if scope.is_scanned() {
            own_work(|| scanner.get_or_init(|| Box::new(Scanner::start(scope))));
        }
    }

    /// Scans the heap, if the settings ask for that.
    fn scan(&self, callers_stack: CallersStack) -> Findings {
        let Parts { scope, scanner, .. } = &*self.parts;
        let cause = match (scope.settings.obstacle_to_scans(), scanner.get()) {
            _ if scope.settings.scans.is_none() || !scope.is_open() => return Findings::default(),
            (Some(obstacle), _) => obstacle,
            (None, Some(Ok(scanner))) => return scanner.findings(callers_stack),
            (None, Some(Err(cause))) => cause,
            (None, None) => "this process has not run long enough to get a thread for that",
        };
        Findings { notes: vec![format!("{NOT_SCANNED}: {cause}.")], ..Findings::default() }
    }

    /// Gives a live heap a time axis from now on.
    pub(crate) fn keep_time_axis(&self) {
        let Parts { scope, reader, .. } = &*self.parts;
        if scope.live.is_some() && scope.is_open() {
            own_work(|| reader.get_or_init(|| Box::new(ReadingThread::start(scope))));
        }
    }

    fn reader(&self) -> Option<&ReadingThread> {
        self.parts.reader.get()?.as_ref()
    }

    /// What has been recorded so far.
    pub(crate) fn report(&self) -> AllocReport {
        clear_dead_frames();
        self.report_with(CallersStack::InUse)
    }

    /// What has been recorded so far, without any frames or scans.
    pub(crate) fn sums(&self) -> Recording {
        own_work(|| {
            let readings = self.reader().and_then(ReadingThread::readings);
            let Snapshot { blank, counts, .. } =
                self.scope().snapshot(readings, Findings::default());
            let sample = |StackCounts { key, values, history, .. }| Sample {
                labels: key.labels.labels(),
                values,
                history,
                ..Sample::default()
            };
            Recording { samples: counts.into_iter().map(sample).collect(), ..blank }
        })
    }

    /// Like [`report`](Self::report), with a hint for the scan.
    pub(crate) fn report_with(&self, callers_stack: CallersStack) -> AllocReport {
        own_work(|| {
            let findings = self.scan(callers_stack);
            let mut snapshot =
                self.scope().snapshot(self.reader().and_then(ReadingThread::readings), findings);
            if self.scope().is_open()
                && let Some(log) = &mut *lock(&self.parts.entries)
            {
                snapshot.blank.label_totals = log.entries();
                snapshot.blank.facts.notes.extend(labels::notes_on_unseen());
            }
            AllocReport::new(snapshot)
        })
    }

    /// Stops recording, and gives back the memory that follows blocks.
    pub(crate) fn close(&self) {
        let _in_hook = gate::in_hook();
        if self.scope().is_open() {
            *lock(&self.parts.entries) = None;
        }
        self.reader().into_iter().for_each(ReadingThread::stop);
        self.parts.scanner.get().into_iter().flatten().for_each(Scanner::stop);
        registry::close(self.scope());
    }
}

impl Drop for OpenScope {
    fn drop(&mut self) {
        let _in_hook = gate::in_hook();
        self.close();
        // SAFETY: Nothing uses the parts after this.
        unsafe { ManuallyDrop::drop(&mut self.parts) };
    }
}
