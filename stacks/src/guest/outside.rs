//! A thread's guest state as another thread sees it. Runs while that thread is suspended.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use stackspy_process::Locked;
use stackspy_process::threads::ThreadId;

use super::directory::LISTED;
use super::thread::{PushedFrame, Thread};
use crate::RawFrame;
use crate::labels::ActiveLabels;
use crate::unwind::cpu::read_word;

/// A copy of another thread's guest state. The copy is valid if the thread stood still meanwhile.
pub(crate) struct Copied {
    /// The innermost pushed frames, outermost first.
    pub(crate) pushed: Vec<PushedFrame>,
    pub(crate) labels: ActiveLabels,
    pub(crate) has_deferred_runtime: bool,
    most_frames: usize,
}

impl Copied {
    pub(crate) fn with_room_for(most_frames: usize) -> Self {
        let (pushed, labels) = (Vec::with_capacity(most_frames), ActiveLabels::NONE);
        Self { pushed, labels, has_deferred_runtime: false, most_frames }
    }
}

/// The states of all threads. While this exists, no thread ends or moves its frames.
pub(crate) struct GuestStates(Locked<'static, HashMap<ThreadId, usize>>);

impl GuestStates {
    pub(crate) fn lock() -> Self {
        Self(LISTED.lock())
    }

    fn state_of(&self, thread: ThreadId) -> Option<*const Thread> {
        self.0.get(&thread).map(|&address| ptr::with_exposed_provenance(address))
    }

    /// Fills `copied`, without allocating.
    pub(crate) fn copy(&self, thread: ThreadId, copied: &mut Copied) {
        copied.pushed.clear();
        (copied.labels, copied.has_deferred_runtime) = (ActiveLabels::NONE, false);
        let Some(state) = self.state_of(thread) else { return };
        // SAFETY: Under the lock, the state and its buffer stay in place, and `top` lies within that.
        // What the thread may write meanwhile is atomic, or is read in assembly. Each frame's place
        // holds a frame that was written whole, or zeros, which are a frame too.
        unsafe {
            let base = read_word((&raw const (*state).base).addr());
            let top = read_word((&raw const (*state).top).addr());
            let start = base.max(top.saturating_sub(copied.most_frames * size_of::<PushedFrame>()));
            let entry = |at: usize| PushedFrame {
                frame: RawFrame::from_word(read_word(at) as u64),
                anchor: read_word(at + size_of::<RawFrame>()),
            };
            copied.pushed.extend((start..top).step_by(size_of::<PushedFrame>()).map(entry));
            let labels = read_word((&raw const (*state).labels).addr());
            copied.labels = ActiveLabels::from_word(labels as u64);
            copied.has_deferred_runtime = (*state).runtime_count.load(Relaxed) > 0;
        }
    }
}

stackspy_process::if_linux_port!({
    impl GuestStates {
        /// Asks a thread's deferred runtimes for their stack. Returns the ticket of the next supply,
        /// and whether a runtime will learn of that only from its callback.
        pub(crate) fn ask_for_stack(&self, thread: ThreadId) -> Option<(u32, bool)> {
            let state = self.state_of(thread)?;
            // SAFETY: Under the lock, the state stays in place, and both fields are atomic.
            let (ticket, callbacks) = unsafe { (&(*state).ticket, &(*state).callback_count) };
            let (ticket, is_new) = super::interrupted::issue(ticket);
            Some((ticket, is_new && callbacks.load(Relaxed) > 0))
        }
    }
});
