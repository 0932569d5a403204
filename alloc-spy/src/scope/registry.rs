//! The open scopes of the process, as far as every thread must know of them.
//! The functions that only read run in the allocator hook.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use stackspy_model::Extent;
use stackspy_process::inline::InlineAtomic;
use stackspy_process::{ForkHandlers, ProcessLock, gate, own_heap};

use super::Scope;
use crate::live::stale_pointers::SCANNED_HEAPS;

/// The switches of the hook. They have a cache line of their own, since every call of the allocator
/// reads them.
#[repr(align(64))]
struct Switches {
    /// The number of open scopes.
    armed: AtomicUsize,
    /// Not 0 while a scope is open, and for good once our own heap may have blocks out.
    checks_frees: AtomicUsize,
    /// How many of the open scopes do not sample.
    exact: AtomicUsize,
    /// Changes whenever [`SHARED`] does. A thread that learns of a block or a scope from another
    /// also sees that thread's changes, so relaxed loads are enough.
    epoch: AtomicUsize,
    /// Equals `epoch` until `track_malloc!` is active. Then its top bit is set, so that no thread's
    /// copy matches. That keeps Rust's allocations off the inlined path, where `malloc` would count
    /// them again.
    quick_epoch: AtomicUsize,
    /// 1 if the program's `malloc` is ours.
    tracks_malloc: AtomicUsize,
}

static SWITCHES: Switches = Switches {
    armed: AtomicUsize::new(0),
    checks_frees: AtomicUsize::new(0),
    exact: AtomicUsize::new(0),
    epoch: AtomicUsize::new(1),
    quick_epoch: AtomicUsize::new(1),
    tracks_malloc: AtomicUsize::new(0),
};

/// The open scopes that watch all threads or have a live heap. Lock it with the gate at `InHook`.
static SHARED: ProcessLock<Vec<Arc<Scope>>> = ProcessLock::new();

#[inline(always)]
pub(crate) fn is_armed() -> bool {
    SWITCHES.armed.load_inline(Relaxed) != 0
}

#[inline(always)]
pub(crate) fn checks_frees() -> bool {
    SWITCHES.checks_frees.load_inline(Relaxed) != 0
}

/// From now on, our own work takes its blocks from our own heap whenever the hook is armed.
pub(crate) fn use_own_heap() {
    if !own_heap::replaces_system() {
        SWITCHES.checks_frees.fetch_or(1 << (usize::BITS - 1), Relaxed);
        own_heap::replace_system();
    }
}

#[inline(always)]
pub(crate) fn has_exact_scope() -> bool {
    SWITCHES.exact.load_inline(Relaxed) != 0
}

#[inline(always)]
pub(crate) fn tracks_malloc() -> bool {
    SWITCHES.tracks_malloc.load_inline(Relaxed) != 0
}

stackspy_process::if_malloc_can_be_tracked!({
    pub(crate) fn note_tracked_malloc() {
        SWITCHES.tracks_malloc.store(1, Relaxed);
        SWITCHES.quick_epoch.fetch_add(1 << (usize::BITS - 1), Relaxed);
    }
});

/// The number that changes with the shared scopes. It is never 0.
#[inline(always)]
pub(crate) fn epoch() -> usize {
    SWITCHES.epoch.load_inline(Relaxed)
}

#[inline(always)]
pub(crate) fn quick_epoch() -> usize {
    SWITCHES.quick_epoch.load_inline(Relaxed)
}

pub(crate) fn shared() -> Vec<Arc<Scope>> {
    SHARED.lock().clone()
}

/// Runs `work` with the hook armed, as if an exact scope were open.
pub(crate) fn while_armed(work: impl FnOnce()) {
    arm(true);
    work();
    disarm(true);
}

/// Arms the hook for good, and has every thread look again at what its frees need.
pub(crate) fn arm_for_exit() {
    use_own_heap();
    arm(true);
    announce();
}

/// Whether the hook is armed to see if a forked child does work.
static WATCHES_CHILD: AtomicBool = AtomicBool::new(false);

/// Has a forked child's allocations reach the hook, with or without a scope. Its fork handler calls
/// this. The hook stays armed, so that our own work keeps to our own heap.
pub(crate) fn watch_child() {
    if !WATCHES_CHILD.swap(true, Relaxed) {
        arm(false);
    }
    // The child's run may start in a signal handler.
    use_own_heap();
    announce();
}

fn arm(is_exact: bool) {
    SWITCHES.exact.fetch_add(is_exact.into(), Relaxed);
    SWITCHES.checks_frees.fetch_add(1, Relaxed);
    SWITCHES.armed.fetch_add(1, Relaxed);
}

fn disarm(is_exact: bool) {
    SWITCHES.armed.fetch_sub(1, Relaxed);
    SWITCHES.checks_frees.fetch_sub(1, Relaxed);
    SWITCHES.exact.fetch_sub(is_exact.into(), Relaxed);
}

/// Makes every thread look at the shared scopes again.
extern "C" fn announce() {
    SWITCHES.epoch.fetch_add(1, Relaxed);
    SWITCHES.quick_epoch.fetch_add(1, Relaxed);
}

pub(crate) fn open(scope: &Arc<Scope>) {
    // A child's one thread then drops what it inherited before it records again.
    static FORK_HANDLERS: ForkHandlers = ForkHandlers::in_child(announce);
    FORK_HANDLERS.install();
    // Such scopes measure our memory, or give it back after each report.
    if scope.live.is_some() || scope.settings.extent == Extent::Process {
        use_own_heap();
    }
    if scope.is_shared() {
        let _in_hook = gate::in_hook();
        SHARED.lock().push(scope.clone());
        announce();
    }
    SCANNED_HEAPS.fetch_add(scope.is_scanned().into(), Relaxed);
    arm(scope.sample_every.is_none());
}

/// Closes a scope; a second call does nothing. Call this with the gate at `InHook`.
pub(crate) fn close(scope: &Arc<Scope>) {
    if scope.is_closed.swap(true, Relaxed) {
        return;
    }
    disarm(scope.sample_every.is_none());
    SCANNED_HEAPS.fetch_sub(scope.is_scanned().into(), Relaxed);
    if scope.is_shared() && scope.generation.is_current() {
        SHARED.lock().retain(|shared| !Arc::ptr_eq(shared, scope));
        announce();
        // Idle threads may hold on to the heap for long.
        scope.live.iter().for_each(|heap| heap.release_memory());
    }
}
