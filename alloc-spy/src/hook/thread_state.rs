//! What the hook keeps for each thread, and the only ways to its [`Recorder`]. Runs in the
//! allocator hook.
//!
//! The thread-local is const and has no destructor, so it works before `main` and while a thread
//! exits. The recorder is private to this file, and is lent out only with the gate claimed and on
//! a stack that has room. So no code behind it needs to check the stack for itself.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use stackspy_process::gate::HookToken;
use stackspy_process::inline::Cell;
use stackspy_process::os::{KeepErrno, ThreadExit};
use stackspy_process::preloaded::is_preloaded;
use stackspy_process::spare_stack::{StackBytes, has_stack, with_stack};
use stackspy_process::{ProcessLock, lifecycle};
use stackspy_run::forked;
use stackspy_stacks::unwind::{Registers, may_be_called_by_c_library};

use super::recorder::{Free, Frees, Recorder};
use crate::scope::registry;

/// Recorders of threads that have ended. Their unwind rules and shapes serve the next thread.
static IDLE: ProcessLock<Vec<Recorder>> = ProcessLock::new();
const MOST_IDLE: usize = 4;

static THREAD_EXIT: ThreadExit = ThreadExit::new(thread_exits);

pub(super) struct ThreadState {
    /// The [`registry::epoch`] that the other fields reflect.
    pub(super) epoch: Cell<usize>,
    /// The bytes that may be allocated before some scope wants to see one.
    pub(super) skip: Cell<usize>,
    pub(super) frees: Cell<Frees>,
    /// An owned box, or null.
    recorder: Cell<*mut Recorder>,
    /// Set once the thread's exit hook has run. From then on, a recorder is borrowed call by call.
    pub(super) is_exiting: Cell<bool>,
    pub(super) is_hidden_from_malloc: Cell<bool>,
}

thread_local! {
    static STATE: ThreadState = const {
        ThreadState {
            epoch: Cell::new(0),
            skip: Cell::new(0),
            frees: Cell::new(Frees::Record),
            recorder: Cell::new(ptr::null_mut()),
            is_exiting: Cell::new(false),
            is_hidden_from_malloc: Cell::new(false),
        }
    };
}

#[inline(always)]
pub(super) fn this_thread<'a>() -> &'a ThreadState {
    // SAFETY: The value has no destructor, so it lives as long as the thread, and the reference
    // cannot leave the thread, as `ThreadState` is not `Sync`.
    unsafe { &*STATE.with(|state| state as *const ThreadState) }
}

/// Counts an allocation if the shape of its stack has a memo, and says whether it did.
///
/// Only this function runs without a check of the stack: it allocates nothing, and has one small
/// frame.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn count_by_memo(
    token: &HookToken,
    registers: &Registers,
    address: usize,
    size: usize,
) -> bool {
    match this_thread().recorder_if_current(token) {
        Some(recorder) => recorder.count_by_memo(registers, address, size),
        None => false,
    }
}

/// Records a free.
#[inline(always)]
pub(super) fn record_free(token: HookToken, address: usize, size: usize) {
    /// Unoptimised, this is out of line, so that its frame lies on the stack that was checked.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn free_quickly(token: &HookToken, free: Free) -> bool {
        let state = this_thread();
        match state.recorder_if_current(token) {
            Some(recorder) => recorder.free_quickly(free, &state.skip),
            None => false,
        }
    }
    let free = Free { address, size, is_counted: token.was_recording() };
    if !(has_stack(StackBytes::HOOK) && free_quickly(&token, free)) {
        in_hook(token, CallStep::Last, move |recorder| recorder.freeing(free, &this_thread().skip));
    }
}

stackspy_process::if_malloc_can_be_tracked!({
    /// Whether the thread writes to a live heap, right after [`count_by_memo`] has counted.
    #[inline(always)]
    pub(super) fn has_live_heap(token: &HookToken) -> bool {
        this_thread().recorder_if_current(token).is_none_or(|recorder| recorder.has_live_heap())
    }
});

/// Whether the hook is done with a call of the allocator after some work.
#[derive(Clone, Copy)]
pub(super) enum CallStep {
    Last,
    /// A thread that is exiting keeps its borrowed recorder until the call's last step.
    NotLast,
}

/// Lends the recorder to `work`, if the thread has one. A panic costs one record, and not the
/// program.
#[inline(always)]
pub(super) fn in_hook(token: HookToken, step: CallStep, work: impl FnOnce(&mut Recorder)) {
    if has_stack(StackBytes::HOOK) {
        lend_recorder(token, step, work);
    } else {
        lend_recorder_with_stack(token, step, work);
    }
}

#[cold]
#[inline(never)]
fn lend_recorder_with_stack(token: HookToken, step: CallStep, work: impl FnOnce(&mut Recorder)) {
    // The gate stays claimed until the thread is back on its own stack.
    with_stack(StackBytes::HOOK, || {
        note_call_in_child(&token);
        lend_recorder(token.nested(), step, work);
    });
}

/// Tells the run of a forked child that the host has called the allocator.
fn note_call_in_child(token: &HookToken) {
    if token.was_recording() && forked::is_waiting() {
        // A tracked `malloc` may have been called by the C library, with a lock held.
        forked::note_allocator_call(|| match is_preloaded() {
            true => !may_be_called_by_c_library(),
            false => !registry::tracks_malloc(),
        });
    }
}

/// Lends the recorder to `work`. This is out of line, so that its frame lies on the stack that was
/// checked.
#[inline(never)]
fn lend_recorder(token: HookToken, step: CallStep, work: impl FnOnce(&mut Recorder)) {
    let state = this_thread();
    contain_panics(|| {
        let on_panic = DistrustRows(state);
        if let Some(recorder) = state.recorder(&token) {
            work(recorder);
        }
        std::mem::forget(on_panic);
        if state.is_exiting.get() && matches!(step, CallStep::Last) {
            state.give_back_unless_entered(&token);
        }
    });
}

/// When dropped, makes the thread forget all its pointers into ledgers. Work that a panic cuts short
/// may have moved or freed their rows, and not yet have said so. Drop it with the gate claimed.
struct DistrustRows<'a>(&'a ThreadState);

impl Drop for DistrustRows<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.epoch.set(0);
        self.0.frees.set(Frees::Record);
        // SAFETY: The pointer is this thread's own, and the work that had the recorder is over.
        if let Some(recorder) = unsafe { self.0.recorder.get().as_mut() } {
            recorder.forget_memos();
        }
    }
}

#[inline(always)]
fn contain_panics(work: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
        drop(panic);
    }
}

/// Lets `change` enter or leave scopes. `None` inside the hook, as in a signal handler that
/// interrupted it.
pub(crate) fn with_recorder<T>(change: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let token = HookToken::claim()?;
    with_stack(StackBytes::HOOK, || {
        let state = this_thread();
        state.adopt_recorder();
        let on_panic = DistrustRows(state);
        let recorder = state.recorder(&token)?;
        recorder.count_skipped(state.skip.get());
        let result = change(recorder);
        state.copy_from(recorder);
        std::mem::forget(on_panic);
        if state.is_exiting.get() {
            state.give_back_unless_entered(&token);
        }
        Some(result)
    })
}

impl ThreadState {
    /// The recorder, if it is up to date with the shared scopes already.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the token stands for exclusive access")]
    fn recorder_if_current<'a>(&self, _: &'a HookToken) -> Option<&'a mut Recorder> {
        let recorder = self.recorder.get();
        if self.epoch.get() != registry::epoch() || recorder as usize == 0 {
            return None;
        }
        // SAFETY: The pointer is this thread's own, and the token keeps the hook from re-entering.
        Some(unsafe { &mut *recorder })
    }

    /// The recorder, up to date with the shared scopes. Callers use one borrow at a time.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the token stands for exclusive access")]
    fn recorder<'a>(&self, token: &'a HookToken) -> Option<&'a mut Recorder> {
        if self.epoch.get() != registry::epoch() {
            self.watch_shared_scopes(token);
        }
        // SAFETY: The pointer is this thread's own, and the token keeps the hook from re-entering.
        unsafe { self.recorder.get().as_mut() }
    }

    #[cold]
    #[inline(never)]
    fn watch_shared_scopes(&self, token: &HookToken) {
        let _errno = KeepErrno::now();
        note_call_in_child(token);
        // While a child's run is yet to start, no epoch matches, and each call comes here.
        self.epoch.set(if forked::is_waiting() { 0 } else { registry::epoch() });
        let shared = registry::shared();
        if !shared.is_empty() {
            self.adopt_recorder();
        }
        // SAFETY: The pointer is this thread's own, and the token keeps the hook from re-entering.
        match unsafe { self.recorder.get().as_mut() } {
            Some(recorder) => {
                recorder.count_skipped(self.skip.get());
                recorder.watch(&shared);
                self.copy_from(recorder);
            }
            None => {
                self.skip.set(usize::MAX);
                self.set_frees(Frees::IfSampled);
            }
        }
    }

    /// Copies what the inlined paths of the allocator read.
    fn copy_from(&self, recorder: &mut Recorder) {
        self.skip.set(recorder.grant_skip());
        self.set_frees(recorder.frees());
    }

    fn set_frees(&self, frees: Frees) {
        // A tracked `free` would count Rust's frees a second time.
        let counts_twice = registry::tracks_malloc() && matches!(frees, Frees::Count(_));
        let must_record = lifecycle::has_exit_begun() || counts_twice;
        self.frees.set(if must_record { Frees::Record } else { frees });
    }

    fn adopt_recorder(&self) {
        if self.recorder.get().is_null() {
            let idle = IDLE.lock().pop();
            let mut recorder = Box::new(idle.unwrap_or_default());
            // SAFETY: The recorder goes into this thread's state, and leaves that only for `IDLE`.
            unsafe { recorder.move_to_this_thread() };
            self.skip.set(recorder.grant_skip());
            self.recorder.set(Box::into_raw(recorder));
            THREAD_EXIT.arm();
        }
    }

    #[cold]
    fn give_back_unless_entered(&self, token: &HookToken) {
        // SAFETY: The pointer is this thread's own, and the token keeps the hook from re-entering.
        if unsafe { self.recorder.get().as_ref() }.is_some_and(|recorder| !recorder.is_entered()) {
            self.give_back(token);
        }
    }

    fn give_back(&self, _: &HookToken) {
        let recorder = self.recorder.replace(ptr::null_mut());
        self.epoch.set(0);
        self.frees.set(Frees::Record);
        if !recorder.is_null() {
            // SAFETY: The pointer came from a box, and this was its only copy.
            let mut recorder = unsafe { Box::from_raw(recorder) };
            recorder.leave_all();
            let mut idle = IDLE.lock();
            if idle.len() < MOST_IDLE {
                idle.push(*recorder);
            }
        }
    }
}

fn thread_exits() {
    if let Some(token) = HookToken::claim() {
        this_thread().is_exiting.set(true);
        contain_panics(|| with_stack(StackBytes::HOOK, || this_thread().give_back(&token)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pointer_into_a_ledger_outlasts_a_panic_in_the_hook() {
        let stamp = || with_recorder(|recorder| recorder.stamp_for(Default::default())).unwrap();
        let mut before = stamp();
        in_hook(HookToken::claim().unwrap(), CallStep::Last, |recorder| {
            before = recorder.stamp_for(Default::default());
            std::panic::resume_unwind(Box::new(()));
        });
        assert!(matches!(this_thread().frees.get(), Frees::Record));
        assert_ne!(stamp(), before);
    }
}
