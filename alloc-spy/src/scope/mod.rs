//! What the threads of one scope share. Its ledgers and buckets are used in the allocator hook.

mod callers;
pub(crate) mod draws;
pub(crate) mod ledger;
pub(crate) mod own_memory;
pub(crate) mod readings;
pub(crate) mod registry;
#[cfg(target_os = "linux")]
mod resident;
pub(crate) mod scans;
mod settings;
mod snapshot;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use stackspy_model::selection::DEFAULT_CONTEXT_SIZE;
use stackspy_model::{Extent, SourceFilter, View};
use stackspy_process::Generation;
use stackspy_process::single_writer::Pool;
use stackspy_stacks::labels::LabelId;
use stackspy_stacks::store::Buckets;
use stackspy_stacks::unwind::Depth;

pub(crate) use self::callers::StackCounts;
use self::draws::{Draw, ScopeDraws};
use self::ledger::Ledger;
pub(crate) use self::settings::{Scans, ScopeSettings};
pub(crate) use self::snapshot::Snapshot;
use crate::live::LiveHeap;

pub(crate) const LIBRARY_UNSEEN: &str = "the standard library is linked dynamically, and stackspy \
    cannot see what it allocates, as for `format!`. Build without `-C prefer-dynamic` and without \
    dependencies of the type `dylib`.";

/// What a scope tells allocations apart by, besides their stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct BucketKey {
    /// The thread's name, if the report is split by thread.
    pub(crate) thread: Option<Arc<str>>,
    /// Whether another scope was open inside this one.
    pub(crate) is_nested: bool,
    /// Whether a test's harness made the allocations, which no report has then.
    pub(crate) is_of_harness: bool,
    pub(crate) labels: LabelId,
    /// How the allocations were drawn, if they were.
    pub(crate) draw: Option<Draw>,
}

pub(crate) struct Scope {
    pub(crate) depth: Depth,
    /// The draws of whole stacks, if the scope counts exact contexts of the default size.
    pub(crate) draws: Option<ScopeDraws>,
    pub(crate) sample_every: Option<u64>,
    pub(crate) by_thread: bool,
    pub(crate) live: Option<Arc<LiveHeap>>,
    pub(crate) settings: ScopeSettings,
    /// The scope's buckets. A thread takes this lock only for a stack that its ledger lacks.
    pub(crate) buckets: Mutex<Buckets<BucketKey>>,
    pub(crate) ledgers: Pool<Ledger>,
    generation: Generation,
    started: (SystemTime, Instant),
    is_closed: AtomicBool,
}

impl Scope {
    /// A scope that records once it is [opened](registry::open).
    pub(crate) fn new(mut settings: ScopeSettings) -> Self {
        let ScopeSettings { selection, presentation, .. } = &settings;
        let every_guest_frame_counts = selection.focus.is_empty()
            && selection.exclude.is_empty()
            && presentation.filter == SourceFilter::new()
            && !presentation.views.contains(&View::Native);
        let depth = if settings.whole_stacks || settings.is_stackless {
            Depth::whole()
        } else {
            Depth::context(selection, every_guest_frame_counts)
        };
        let sample_every = settings.sample_every.filter(|&mean| mean > 0);
        let draws = !depth.is_whole() && selection.context_size.is_none() && sample_every.is_none();
        if !depth.is_whole() {
            // Files then hold contexts, and not the ragged frames that were walked beyond them.
            settings.selection.context_size.get_or_insert(DEFAULT_CONTEXT_SIZE);
        }
        let has_exact_peak = settings.exact_peak.unwrap_or(settings.extent != Extent::Process);
        let is_scanned = settings.scans.is_some() && settings.obstacle_to_scans().is_none();
        let live_heap = || match is_scanned {
            true => Arc::new(LiveHeap::for_scans(has_exact_peak)),
            false => Arc::new(LiveHeap::new(sample_every, has_exact_peak)),
        };
        Self {
            depth,
            draws: draws.then(ScopeDraws::default),
            sample_every,
            by_thread: settings.presentation.by_thread == Some(true),
            live: (settings.live == Some(true)).then(live_heap),
            settings,
            buckets: Mutex::default(),
            ledgers: Pool::default(),
            generation: Generation::current(),
            started: (SystemTime::now(), Instant::now()),
            is_closed: AtomicBool::new(false),
        }
    }

    /// Whether the scope records. In a forked child, the parent's scopes do not.
    pub(crate) fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed) && self.generation.is_current()
    }

    pub(crate) fn watches_all_threads(&self) -> bool {
        matches!(self.settings.extent, Extent::AllThreads | Extent::Process)
    }

    pub(crate) fn is_scanned(&self) -> bool {
        self.live.as_ref().is_some_and(|heap| heap.table.is_some())
    }

    stackspy_process::if_linux_port!({
        pub(crate) fn age(&self) -> std::time::Duration {
            self.started.1.elapsed()
        }
    });

    fn is_shared(&self) -> bool {
        self.watches_all_threads() || self.live.is_some()
    }
}
