//! A thread's guest state as its own signal handler sees it, and the tickets of deferred stacks.
//! Runs in the signal handler.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::directory::FOR_HANDLER;
use super::reading::ReadStack;
use super::stack_reading::Occasion;
use super::thread::{PushedFrameMerger, Thread, this_thread};
use crate::labels::ActiveLabels;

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
pub(super) fn issue(ticket: &AtomicU32) -> (u32, bool) {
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
