//! The per-thread switch that keeps allocations out of reports. Runs in the allocator hook.

use std::marker::PhantomData;

use crate::inline::{Cell, signal_fence};

/// What the allocator hook may do on this thread right now. Later variants allow less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Gate {
    /// Allocations and frees are recorded.
    Recording,
    /// No allocation is recorded, but freed blocks still leave the live heaps.
    Unrecorded,
    /// No allocation is recorded, and new blocks come from stackspy's own heap. Freed blocks still
    /// leave the live heaps.
    OwnWork,
    /// The thread's tables are in use, by the hook or under a lock that it takes. The hook touches
    /// nothing.
    InHook,
}

thread_local! {
    // The gate is const and has no destructor, so that it works before `main` and while a thread
    // exits.
    static GATE: Cell<Gate> = const { Cell::new(Gate::Recording) };
}

#[inline(always)]
fn this_threads<'a>() -> &'a Cell<Gate> {
    // SAFETY: The value has no destructor, so it lives as long as the thread, and the reference
    // cannot leave the thread, as `Cell` is not `Sync`.
    unsafe { &*GATE.with(|gate| gate as *const Cell<Gate>) }
}

/// Changes the gate. Signal handlers read it to learn whether the thread holds a lock of ours, so
/// the compiler must move no work across the change.
#[inline(always)]
fn set(gate: &Cell<Gate>, level: Gate) {
    signal_fence();
    gate.set(level);
    signal_fence();
}

/// The gate of this thread.
#[inline(always)]
pub fn current() -> Gate {
    this_threads().get()
}

/// Whether what this thread allocates now is stackspy's own.
#[inline(always)]
pub fn is_own_work() -> bool {
    matches!(current(), Gate::OwnWork | Gate::InHook)
}

/// Holds the gate at a level and restores the previous one when dropped.
#[must_use]
pub struct GateGuard {
    /// The level to restore; `None` if the gate was at the guard's level already. So if guards are
    /// dropped out of order, the gate is not left at the level of the inner one.
    previous: Option<Gate>,
    _this_thread: PhantomData<*const ()>,
}

impl GateGuard {
    /// Sets the gate to `level`, unless it is at `InHook`.
    #[inline]
    fn at(level: Gate) -> Self {
        let previous = Some(current()).filter(|&gate| gate != level && gate != Gate::InHook);
        if previous.is_some() {
            set(this_threads(), level);
        }
        Self { previous, _this_thread: PhantomData }
    }
}

impl Drop for GateGuard {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            set(this_threads(), previous);
        }
    }
}

/// Stops recording the host's work until the result is dropped.
#[inline]
pub fn unrecorded() -> GateGuard {
    GateGuard::at(Gate::Unrecorded)
}

/// Marks stackspy's own work, until the result is dropped.
#[inline]
pub fn own_work() -> GateGuard {
    GateGuard::at(Gate::OwnWork)
}

/// Records again inside stackspy's own work, until the result is dropped.
pub fn recording() -> GateGuard {
    GateGuard::at(Gate::Recording)
}

/// Keeps the hook out until the result is dropped. Code that holds a lock which the hook takes
/// needs this.
pub fn in_hook() -> GateGuard {
    GateGuard::at(Gate::InHook)
}

/// Proof that this is the only profiler code that uses the thread's tables.
pub struct HookToken {
    gate: &'static Cell<Gate>,
    previous: Gate,
}

impl HookToken {
    /// Sets the gate to `InHook`. Returns `None` if it was there already.
    #[inline(always)]
    pub fn claim() -> Option<Self> {
        let gate = this_threads();
        let previous = gate.get();
        set(gate, Gate::InHook);
        match previous {
            Gate::InHook => None,
            previous => Some(Self { gate, previous }),
        }
    }

    /// Sets the gate to `InHook`, if it is at `Recording`.
    #[inline(always)]
    pub fn claim_if_recording() -> Option<Self> {
        let gate = this_threads();
        let Gate::Recording = gate.get() else { return None };
        set(gate, Gate::InHook);
        Some(Self { gate, previous: Gate::Recording })
    }

    /// A second token for a callee, which leaves the gate claimed when it is dropped.
    #[inline(always)]
    pub fn nested(&self) -> Self {
        Self { gate: self.gate, previous: Gate::InHook }
    }

    /// Whether the gate was at `Recording` before the claim.
    #[inline(always)]
    pub fn was_recording(&self) -> bool {
        matches!(self.previous, Gate::Recording)
    }
}

impl Drop for HookToken {
    #[inline(always)]
    fn drop(&mut self) {
        set(self.gate, self.previous);
    }
}
