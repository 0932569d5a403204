//! What the threads of one scope share, and the list of scopes that concern every thread.
//! Leasing a ledger and reading that list run in the allocator hook.

pub(crate) mod ledger;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Instant, SystemTime};

use stackspy_process::{Generation, ProcessLock, gate, lock, os};
use stackspy_report::model::{Build, Extent, Facts, Kind};
use stackspy_report::settings::selection::DEFAULT_CONTEXT_SIZE;
use stackspy_report::{SourceFilter, View};
use stackspy_stacks::{Depth, RawFrame, guest, unwind};

use crate::hook;
use crate::live::LiveHeap;
use crate::report::AllocReport;
use crate::scope::ledger::{Lease, Ledger};
use crate::spy::builder::{NotInstalled, Settings};

/// A scope keeps this many distinct stacks, with this many frames in all. Further stacks share a row.
const MOST_STACKS: usize = 1 << 18;
const MOST_FRAMES: usize = 1 << 25;

/// The open scopes that watch all threads or have a live heap. Lock it with the gate shut.
static SHARED: ProcessLock<Vec<Arc<Scope>>> = ProcessLock::new();

pub(crate) fn shared() -> Vec<Arc<Scope>> {
    SHARED.lock().clone()
}

pub(crate) struct Scope {
    pub(crate) depth: Depth,
    /// How many guest frames certainly fill a context.
    pub(crate) guest_depth: usize,
    pub(crate) sample_every: Option<u64>,
    pub(crate) by_thread: bool,
    pub(crate) live: Option<Arc<LiveHeap>>,
    pub(crate) settings: Settings,
    generation: Generation,
    started: (SystemTime, Instant),
    is_closed: AtomicBool,
    stacks: AtomicUsize,
    frames: AtomicUsize,
    ledgers: Mutex<Vec<Arc<Ledger>>>,
}

impl Scope {
    /// Whether it records. In a forked child, the parent's scopes do not.
    pub(crate) fn is_open(&self) -> bool {
        !self.is_closed.load(Relaxed) && self.generation.is_current()
    }

    pub(crate) fn watches_all_threads(&self) -> bool {
        matches!(self.settings.extent, Extent::AllThreads | Extent::Process)
    }

    fn is_shared(&self) -> bool {
        self.watches_all_threads() || self.live.is_some()
    }

    pub(crate) fn lease_ledger(&self, thread: Option<Arc<str>>) -> Lease {
        let mut ledgers = lock(&self.ledgers);
        loop {
            let mut suitable = ledgers.iter().rev().filter(|ledger| ledger.thread == thread);
            match suitable.find_map(Ledger::try_lease) {
                Some(lease) => return lease,
                None => ledgers.push(Ledger::new(thread.clone())),
            }
        }
    }

    /// Counts a new stack against the caps, and says whether it fits.
    pub(crate) fn make_room(&self, stack: &[RawFrame]) -> bool {
        self.stacks.load(Relaxed) < MOST_STACKS
            && self.frames.load(Relaxed) < MOST_FRAMES
            && self.stacks.fetch_add(1, Relaxed) < MOST_STACKS
            && self.frames.fetch_add(stack.len(), Relaxed) < MOST_FRAMES
    }

    /// The allocations and bytes of an exact scope. Call this with the gate shut.
    pub(crate) fn totals(&self) -> (u64, u64) {
        let mut totals = (0, 0);
        for ledger in self.is_open().then(|| lock(&self.ledgers)).iter().flat_map(|all| all.iter())
        {
            ledger.for_each_row(|row| {
                totals = (totals.0 + row.count.get(), totals.1 + row.bytes.get())
            });
        }
        totals
    }

    /// What has been recorded so far. In a forked child, nothing: the locks are the parent's.
    pub(crate) fn snapshot(&self) -> AllocReport {
        let _shut = gate::shut();
        let facts = Facts {
            kind: if self.live.is_some() { Kind::Live } else { Kind::Alloc },
            name: self.settings.name.clone(),
            extent: self.settings.extent,
            build: Some(Build::CURRENT),
            started: Some(self.started.0),
            duration: self.started.1.elapsed(),
            sample_every: self.sample_every,
            ..Facts::default()
        };
        if !self.generation.is_current() {
            return AllocReport::gather(facts, &self.settings, &[], None);
        }
        let ledgers = lock(&self.ledgers).clone();
        AllocReport::gather(facts, &self.settings, &ledgers, self.live.as_deref())
    }
}

/// Owns a scope, and closes it when dropped.
pub(crate) struct OpenScope(Option<Arc<Scope>>);

impl OpenScope {
    /// Call this unrecorded.
    pub(crate) fn open(mut settings: Settings) -> Result<Self, NotInstalled> {
        static WATCHES_FORKS: AtomicBool = AtomicBool::new(false);
        if !hook::is_installed() {
            return Err(NotInstalled);
        }
        let generation = Generation::current();
        if !WATCHES_FORKS.load(Relaxed) {
            // The child's one thread then drops what it inherited before it records again.
            os::after_fork_in_child(hook::announce);
            WATCHES_FORKS.store(true, Relaxed);
        }
        let depth =
            if settings.whole_stacks { Depth::Whole } else { Depth::of(&settings.selection) };
        unwind::prepare(&depth);
        if depth != Depth::Whole {
            // Files then hold contexts, and not the ragged frames that were walked beyond them.
            settings.selection.context_size.get_or_insert(DEFAULT_CONTEXT_SIZE);
        }
        guest::send_supplied_stacks_to_allocator(hook::receive_guest_stack);
        let Settings { selection, presentation, .. } = &settings;
        let every_guest_frame_counts = selection.focus.is_empty()
            && selection.exclude.is_empty()
            && presentation.filter == SourceFilter::new()
            && !presentation.views.contains(&View::Native);
        let is_short = depth != Depth::Whole && every_guest_frame_counts;
        let guest_depth = if is_short { selection.size() } else { usize::MAX };
        let sample_every = settings.sample_every.filter(|&mean| mean > 0);
        let scope = Arc::new(Scope {
            depth,
            guest_depth,
            sample_every,
            by_thread: settings.presentation.by_thread == Some(true),
            live: (settings.live == Some(true)).then(|| Arc::new(LiveHeap::new(sample_every))),
            settings,
            generation,
            started: (SystemTime::now(), Instant::now()),
            is_closed: AtomicBool::new(false),
            stacks: AtomicUsize::new(0),
            frames: AtomicUsize::new(0),
            ledgers: Mutex::default(),
        });
        if scope.is_shared() {
            let _shut = gate::shut();
            SHARED.lock().push(scope.clone());
            hook::announce();
        }
        hook::arm();
        Ok(Self(Some(scope)))
    }

    pub(crate) fn scope(&self) -> &Arc<Scope> {
        self.0.as_ref().expect("only `drop` takes the scope")
    }
}

impl Drop for OpenScope {
    fn drop(&mut self) {
        let _shut = gate::shut();
        let Some(scope) = self.0.take() else { return };
        scope.is_closed.store(true, Relaxed);
        hook::disarm();
        if scope.is_shared() && scope.generation.is_current() {
            SHARED.lock().retain(|shared| !Arc::ptr_eq(shared, &scope));
            hook::announce();
            // Idle threads may hold on to the heap for long.
            scope.live.iter().for_each(|heap| heap.clear());
        }
    }
}
