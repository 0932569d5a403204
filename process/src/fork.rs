//! Installs fork handlers, and tells a process from its forked children. Runs in the allocator
//! hook.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};

use crate::os;

/// Functions to run around every fork. They must be async-signal-safe.
pub struct ForkHandlers {
    /// The functions to run before the fork, and after it in the parent.
    in_parent: Option<[extern "C" fn(); 2]>,
    in_child: extern "C" fn(),
    are_installed: AtomicBool,
}

impl ForkHandlers {
    /// A function to run in every forked child.
    pub const fn in_child(in_child: extern "C" fn()) -> Self {
        Self { in_parent: None, in_child, are_installed: AtomicBool::new(false) }
    }

    pub(crate) const fn and_in_parent(
        self,
        before: extern "C" fn(),
        after: extern "C" fn(),
    ) -> Self {
        Self { in_parent: Some([before, after]), ..self }
    }

    /// Installs the functions, unless that has been done.
    ///
    /// No caller returns before they are installed, and none waits for another. So threads that
    /// race here may each install them, and running one twice for a fork must do no harm.
    #[inline]
    pub fn install(&self) {
        if !self.are_installed.load(Ordering::Acquire) {
            os::around_fork(self.in_parent, self.in_child);
            self.are_installed.store(true, Ordering::Release);
        }
    }
}

/// The id of the process that loaded stackspy; 0 until its constructor has run.
static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);

pub(crate) fn note_first_process() {
    FIRST_PROCESS.store(std::process::id(), Ordering::Relaxed);
}

/// Whether this process was forked from the one that loaded stackspy. No fork handler is needed.
pub fn is_forked_child() -> bool {
    ![0, std::process::id()].contains(&FIRST_PROCESS.load(Ordering::Relaxed))
}

static FORKS: AtomicUsize = AtomicUsize::new(0);
/// Increases in a forked child, and when [`Generation::end_current`] is called.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// Gives up all that the other threads, which are gone, may have held.
pub(crate) extern "C" fn forget_other_threads() {
    FORKS.fetch_add(1, Ordering::Relaxed);
    Generation::end_current();
}

fn watch_forks() {
    static HANDLERS: ForkHandlers = ForkHandlers::in_child(forget_other_threads);
    HANDLERS.install();
}

/// A number that is not 0, and that changes only in a forked child.
pub(crate) fn process_number() -> usize {
    watch_forks();
    FORKS.load(Ordering::Relaxed) + 1
}

/// Tells a process from the children that it forks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Generation(usize);

impl Generation {
    /// The generation of this process.
    pub fn current() -> Self {
        watch_forks();
        Self(GENERATION.load(Ordering::Relaxed))
    }

    /// Gives up all scopes, samplers and [`ProcessLock`]s, as a fork does.
    pub(crate) fn end_current() {
        GENERATION.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether this is still the process that the value was made in.
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Ordering::Relaxed)
    }
}

/// A [`Generation`] in a static, which a fork handler can set.
pub(crate) struct AtomicGeneration(AtomicUsize);

impl AtomicGeneration {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub(crate) fn set_current(&self) {
        self.0.store(Generation::current().0, Ordering::Relaxed);
    }

    pub(crate) fn is_current(&self) -> bool {
        Generation(self.0.load(Ordering::Relaxed)).is_current()
    }
}
