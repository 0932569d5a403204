//! A thread's guest state as samplers see it: from its signal handler, or from another thread.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::threads::ThreadId;

use super::directory::{FOR_HANDLER, LISTED};
use super::reading::ReadStack;
use super::stack_reading::Occasion;
use super::thread::{PushedFrame, PushedFrameMerger, Thread, this_thread};
use crate::RawFrame;
use crate::labels::ActiveLabels;
use crate::unwind::cpu::read_word;

/// A forked child starts with an empty list, whatever its thread has announced before.
pub(crate) fn announce_again() {
    if FOR_HANDLER.get() != 0 {
        this_thread().announce();
    }
}

fn fresh_ticket() -> u32 {
    static ISSUED: AtomicU32 = AtomicU32::new(0);
    ISSUED.fetch_add(1, Relaxed).max(1)
}

/// The ticket that the next supply will have, and whether this call has issued it.
#[inline]
fn issue(ticket: &AtomicU32) -> (u32, bool) {
    match ticket.load(Relaxed) {
        0 => {
            let fresh = fresh_ticket();
            let swap = ticket.compare_exchange(0, fresh, Relaxed, Relaxed);
            swap.map_or_else(|earlier| (earlier, false), |_| (fresh, true))
        }
        earlier => (earlier, false),
    }
}

#[inline]
fn state_for_handler<'a>() -> Option<&'a Thread> {
    // SAFETY: The word is 0 or the address of this thread's state, which lives as long as the
    // thread. The reference cannot leave the thread, as `Thread` is not `Sync`.
    unsafe { ptr::with_exposed_provenance::<Thread>(FOR_HANDLER.get()).as_ref() }
}

/// The pushed frames of this thread, for its signal handler.
///
/// # Safety
/// Nothing may be pushed while the result lives.
#[inline]
pub(crate) unsafe fn interrupted_frames<'a>() -> PushedFrameMerger<'a> {
    PushedFrameMerger(state_for_handler().map_or(&[], Thread::entries))
}

/// The labels of this thread. Its signal handler calls this.
#[inline]
pub fn interrupted_labels() -> ActiveLabels {
    state_for_handler()
        .map_or(ActiveLabels::NONE, |thread| ActiveLabels::from_word(thread.labels.get()))
}

/// Asks this thread's deferred runtimes for their stack. Returns the ticket that it will be
/// supplied under, or 0 if there is no such runtime. The signal handler calls this.
#[inline]
pub(crate) fn ask_for_stack() -> u32 {
    let Some(thread) = state_for_handler().filter(|thread| !thread.runtimes.get().is_null()) else {
        return 0;
    };
    let (ticket, _) = issue(&thread.ticket);
    thread.wake_runtimes();
    ticket
}

/// Reads the stack of this thread's deferred runtimes at once. Returns a ticket that only this
/// stack has, unless there is no such runtime or one cannot tell. The signal handler calls this.
#[inline]
pub(crate) fn read_stack(stack: &mut ReadStack, has_met_generated_code: bool) -> Option<u32> {
    let thread = state_for_handler().filter(|thread| !thread.runtimes.get().is_null())?;
    stack.read_of(thread, Occasion::Signal(has_met_generated_code), usize::MAX).then(fresh_ticket)
}

/// A copy of another thread's guest state. The copy is valid if the thread stood still meanwhile.
#[derive(Default)]
pub(crate) struct Copied {
    /// The pushed frames, outermost first.
    pub(crate) pushed: Vec<PushedFrame>,
    /// The ticket of the next supply; 0 if the thread has no deferred runtime.
    pub(crate) ticket: u32,
    /// Whether a runtime will learn of the ticket only from its callback.
    pub(crate) needs_wake: bool,
    pub(crate) labels: ActiveLabels,
}

/// Copies the innermost pushed frames of a thread, and asks its deferred runtimes for their stack.
pub(crate) fn copy_from(thread: ThreadId, most_frames: usize) -> Copied {
    let listed = LISTED.lock();
    let Some(&address) = listed.get(&thread) else { return Copied::default() };
    let state = ptr::with_exposed_provenance::<Thread>(address);
    // SAFETY: Under the lock, the state and its buffer stay in place, and `top` lies within that.
    // What the thread may write meanwhile is atomic, or is read in assembly. Each frame's place
    // holds a frame that was written whole, or zeros, which are a frame too.
    unsafe {
        let base = read_word((&raw const (*state).base).addr());
        let top = read_word((&raw const (*state).top).addr());
        let start = base.max(top.saturating_sub(most_frames * size_of::<PushedFrame>()));
        let entry = |at: usize| PushedFrame {
            frame: RawFrame::from_word(read_word(at) as u64),
            anchor: read_word(at + size_of::<RawFrame>()),
        };
        let pushed = (start..top).step_by(size_of::<PushedFrame>()).map(entry).collect();
        let (ticket, is_new) = match (*state).runtime_count.load(Relaxed) {
            0 => (0, false),
            _ => issue(&(*state).ticket),
        };
        let needs_wake = is_new && (*state).callback_count.load(Relaxed) > 0;
        let labels = ActiveLabels::from_word(read_word((&raw const (*state).labels).addr()) as u64);
        Copied { pushed, ticket, needs_wake, labels }
    }
}
