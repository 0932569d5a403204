//! The per-thread switch that keeps allocations out of reports. Runs in the allocator hook.

use std::marker::PhantomData;

use crate::inline::Cell;

/// What the allocator hook may do on this thread right now. Later variants allow less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Gate {
    /// Record everything.
    Open,
    /// Count nothing, but still take freed blocks out of live heaps.
    Hidden,
    /// The same, and what is allocated is stackspy's own.
    Paused,
    /// The profiler's own tables are in use: touch nothing.
    Busy,
}

thread_local! {
    // Const and without a destructor, so it works before `main` and while a thread exits.
    static GATE: Cell<Gate> = const { Cell::new(Gate::Open) };
}

#[inline(always)]
fn this_threads<'a>() -> &'a Cell<Gate> {
    // SAFETY: The value has no destructor, so it lives as long as the thread, and the reference
    // cannot leave the thread, as `Cell` is not `Sync`.
    unsafe { &*GATE.with(|gate| gate as *const Cell<Gate>) }
}

/// The gate of this thread.
#[inline(always)]
pub fn current() -> Gate {
    this_threads().get()
}

/// Whether what this thread allocates now is stackspy's own.
#[inline(always)]
pub fn is_own_work() -> bool {
    matches!(current(), Gate::Paused | Gate::Busy)
}

/// Holds the gate at a level and restores the previous one when dropped.
#[must_use]
pub struct Held {
    /// `None` if the gate was at that level already. So if guards are dropped out of order, the
    /// gate is not left at the level of the inner one.
    previous: Option<Gate>,
    _this_thread: PhantomData<*const ()>,
}

impl Held {
    /// A gate that is shut stays so.
    #[inline]
    fn at(level: Gate) -> Self {
        let previous = Some(current()).filter(|&gate| gate != level && gate != Gate::Busy);
        if previous.is_some() {
            this_threads().set(level);
        }
        Self { previous, _this_thread: PhantomData }
    }
}

impl Drop for Held {
    #[inline]
    fn drop(&mut self) {
        if let Some(previous) = self.previous {
            this_threads().set(previous);
        }
    }
}

/// Stops counting the host's work until the result is dropped.
#[inline]
pub fn hide() -> Held {
    Held::at(Gate::Hidden)
}

/// Marks stackspy's own work, until the result is dropped.
#[inline]
pub fn pause() -> Held {
    Held::at(Gate::Paused)
}

/// Counts again inside a paused stretch, until the result is dropped.
pub fn resume() -> Held {
    Held::at(Gate::Open)
}

/// Shuts the hook out until the result is dropped. For code that holds a lock the hook takes.
pub fn shut() -> Held {
    Held::at(Gate::Busy)
}

/// Proof that this is the only profiler code that uses the thread's tables.
pub struct Exclusive {
    gate: &'static Cell<Gate>,
    previous: Gate,
}

impl Exclusive {
    /// Shuts the gate, unless it already was shut.
    #[inline(always)]
    pub fn claim() -> Option<Self> {
        let gate = this_threads();
        match gate.replace(Gate::Busy) {
            Gate::Busy => None,
            previous => Some(Self { gate, previous }),
        }
    }

    /// Shuts the gate if allocations count now.
    #[inline(always)]
    pub fn claim_if_open() -> Option<Self> {
        let gate = this_threads();
        let Gate::Open = gate.get() else { return None };
        gate.set(Gate::Busy);
        Some(Self { gate, previous: Gate::Open })
    }

    /// A second token for a callee, which leaves the gate claimed when it is dropped.
    #[inline(always)]
    pub fn nested(&self) -> Self {
        Self { gate: self.gate, previous: Gate::Busy }
    }

    /// Whether allocations counted before the claim.
    #[inline(always)]
    pub fn was_open(&self) -> bool {
        matches!(self.previous, Gate::Open)
    }
}

impl Drop for Exclusive {
    #[inline(always)]
    fn drop(&mut self) {
        self.gate.set(self.previous);
    }
}
