//! Captures the stacks at which wakers are cloned, and keeps each distinct one for good.

use std::cell::Cell;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use stackspy_process::os::ThreadExit;
use stackspy_process::{InheritedLock, gate};

use super::landmarks;
use crate::store::{StackId, StackStore, Stacks};
use crate::unwind::{Capturer, Registers};
use crate::{Fingerprint, RawFrame};

/// A thread remembers this many stacks, and then starts afresh.
const MOST_KNOWN_TO_THREAD: usize = 4096;

/// One distinct stack.
#[derive(Clone, Copy)]
pub(super) struct Site(&'static SiteData);

struct SiteData {
    stack: StackId,
    compares_wakers: AtomicBool,
}

#[derive(Default)]
struct Sites {
    store: StackStore,
    by_stack: HashMap<StackId, Site>,
}

static SITES: InheritedLock<Option<Sites>> = InheritedLock::new(None);

impl Site {
    /// The site of these frames, innermost first.
    pub(super) fn of(frames: &[RawFrame]) -> Self {
        let mut sites = SITES.lock();
        let Sites { store, by_stack } = sites.get_or_insert_default();
        let stack = store.intern(frames);
        *by_stack.entry(stack).or_insert_with(|| {
            let compares_wakers = AtomicBool::new(landmarks::wakes_what_it_replaces(frames));
            Self(Box::leak(Box::new(SiteData { stack, compares_wakers })))
        })
    }

    pub(super) fn stack(self) -> StackId {
        self.0.stack
    }

    /// The frames, innermost first.
    pub(super) fn frames(self) -> Vec<RawFrame> {
        SITES.lock().get_or_insert_default().store.stacks().frames(self.stack()).collect()
    }

    /// Whether the leaf here does more than clone when a waker differs from the one that it has.
    pub(super) fn compares_wakers(self) -> bool {
        self.0.compares_wakers.load(Relaxed)
    }

    pub(super) fn note_that_it_compares_wakers(self) {
        self.0.compares_wakers.store(true, Relaxed);
    }

    /// A number for this site. Sums of such numbers tell sets of sites apart.
    pub(super) fn hash_value(self) -> u64 {
        let mixed = (std::ptr::from_ref(self.0).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 32
    }

    /// The site of the callers that this site and `other` have in common.
    pub(super) fn common_callers(self, other: Self) -> Self {
        if self == other {
            return self;
        }
        let (own, others) = (self.frames(), other.frames());
        let common = own.iter().rev().zip(others.iter().rev()).take_while(|(a, b)| a == b).count();
        Self::of(&own[own.len() - common..])
    }
}

impl PartialEq for Site {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Site {}

impl Hash for Site {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

/// A copy of the frames of all sites.
pub(super) fn stacks() -> Stacks {
    SITES.lock().get_or_insert_default().store.stacks().clone()
}

struct ThreadSites {
    capturer: Capturer,
    known: HashMap<Fingerprint, Site>,
}

thread_local! {
    // `THREAD_EXIT` frees the box, since registering a destructor would take the loader's lock.
    static OF_THREAD: ManuallyDrop<Cell<Option<Box<ThreadSites>>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}

static THREAD_EXIT: ThreadExit = ThreadExit::new(|| {
    let _own_work = gate::own_work();
    OF_THREAD.with(|sites| sites.set(None));
});

impl ThreadSites {
    #[cold]
    fn new() -> Box<Self> {
        THREAD_EXIT.arm();
        let mut sites = Box::new(Self { capturer: Capturer::default(), known: HashMap::new() });
        // SAFETY: The capturer stays in this thread's thread-local, and is given only the registers of
        // a caller.
        unsafe { sites.capturer.move_to_this_thread() };
        sites
    }

    #[cold]
    fn learn(&mut self, fingerprint: Fingerprint) -> Site {
        if self.known.len() >= MOST_KNOWN_TO_THREAD {
            self.known.clear();
        }
        let site = Site::of(self.capturer.frames());
        self.known.insert(fingerprint, site);
        site
    }
}

/// The site of the callers of the function that has made `registers`. It is `None` in a signal
/// handler that has interrupted stackspy.
pub(super) fn capture(registers: &Registers) -> Option<Site> {
    if gate::is_own_work() {
        return None;
    }
    let _own_work = gate::own_work();
    let mut sites = OF_THREAD.with(|sites| sites.take()).unwrap_or_else(ThreadSites::new);
    let fingerprint = sites.capturer.capture(registers);
    let site = sites.known.get(&fingerprint).copied().unwrap_or_else(|| sites.learn(fingerprint));
    OF_THREAD.with(|slot| slot.set(Some(sites)));
    Some(site)
}
