//! The per-thread switch that keeps allocations out of reports. Runs in the allocator hook.

use std::cell::Cell;
use std::marker::PhantomData;

/// What the allocator hook may do on this thread right now. Later variants allow less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Gate {
    /// Record everything.
    Open,
    /// Count nothing, but still strike freed blocks from live heaps.
    Paused,
    /// The profiler's own tables are in use: touch nothing.
    Busy,
}

thread_local! {
    // Const and without a destructor, so it works before `main` and while a thread exits.
    static GATE: Cell<Gate> = const { Cell::new(Gate::Open) };
}

/// The gate of this thread.
#[inline(always)]
pub fn current() -> Gate {
    GATE.get()
}

/// Holds the gate at a level and restores the previous one when dropped.
#[must_use]
pub struct Held {
    previous: Gate,
    _this_thread: PhantomData<*const ()>,
}

impl Held {
    fn at(gate: Gate) -> Self {
        Self { previous: GATE.replace(gate), _this_thread: PhantomData }
    }
}

impl Drop for Held {
    #[inline(always)]
    fn drop(&mut self) {
        GATE.set(self.previous);
    }
}

/// Stops counting until the result is dropped.
pub fn pause() -> Held {
    Held::at(if current() == Gate::Busy { Gate::Busy } else { Gate::Paused })
}

/// Shuts the hook out until the result is dropped. For code that holds a lock the hook takes.
pub fn shut() -> Held {
    Held::at(Gate::Busy)
}

/// Proof that this is the only profiler code that uses the thread's tables.
pub struct Exclusive(Held);

impl Exclusive {
    /// Shuts the gate, unless it already was shut.
    #[inline(always)]
    pub fn claim() -> Option<Self> {
        match GATE.replace(Gate::Busy) {
            Gate::Busy => None,
            previous => Some(Self(Held { previous, _this_thread: PhantomData })),
        }
    }

    /// Whether allocations counted before the claim.
    #[inline(always)]
    pub fn was_open(&self) -> bool {
        matches!(self.0.previous, Gate::Open)
    }
}

/// Runs `work` and leaves its allocations out of the scopes that are open on this thread.
///
/// A block that a live heap already knows is still struck from it when `work` frees it.
pub fn unrecorded<T>(work: impl FnOnce() -> T) -> T {
    let _paused = pause();
    work()
}

/// Counts again inside a paused stretch, until the result is dropped.
pub fn resume() -> Held {
    Held::at(if current() == Gate::Busy { Gate::Busy } else { Gate::Open })
}

/// A value of ours in the user's hands: cloning and dropping it do not show in any report.
#[derive(Debug, Default)]
pub struct Quiet<T: Default>(pub T);

impl<T: Default + Clone> Clone for Quiet<T> {
    fn clone(&self) -> Self {
        unrecorded(|| Self(self.0.clone()))
    }
}

impl<T: Default> Drop for Quiet<T> {
    fn drop(&mut self) {
        unrecorded(|| self.0 = T::default());
    }
}

impl<T: Default> std::ops::Deref for Quiet<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Default> std::ops::DerefMut for Quiet<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
