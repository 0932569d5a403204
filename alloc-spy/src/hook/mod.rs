//! Decides, from one thread-local, what a call of the allocator needs, and lends out the thread's
//! [`Recorder`]. Runs in the allocator hook.
//!
//! The thread-local is const and has no destructor, so it works before `main` and while a thread
//! exits. The recorder is used only under the gate's [`Exclusive`] token, so the hook's own
//! allocations pass straight through.

pub(crate) mod allocator;
mod binding;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub mod malloc;
pub(crate) mod reach;
pub(crate) mod recorder;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use stackspy_process::gate::{self, Exclusive, Gate};
use stackspy_process::inline::Cell;
use stackspy_process::os::{KeepErrno, ThreadExit};
use stackspy_process::spare_stack::{Room, with_room};
use stackspy_process::{ProcessLock, end, lifecycle};
use stackspy_stacks::RawFrame;
use stackspy_stacks::unwind::Registers;

use crate::hook::binding::Allocation;
use crate::hook::recorder::{Frees, Recorder};
use crate::live;
use crate::scope::ledger::Request;
use crate::scope::registry;

/// Recorders of threads that have ended. Their rules and shapes serve the next thread.
static IDLE: ProcessLock<Vec<Recorder>> = ProcessLock::new();
const MOST_IDLE: usize = 4;
static THREAD_EXIT: ThreadExit = ThreadExit::new(thread_exits);

struct Local {
    /// The [`registry::epoch`] that the other fields reflect.
    epoch: Cell<usize>,
    /// The bytes that may be allocated before some scope wants to see one.
    skip: Cell<usize>,
    frees: Cell<Frees>,
    /// Owned, or null.
    recorder: Cell<*mut Recorder>,
    /// Set once the exit hook has run. From then on, the recorder is borrowed call by call.
    is_exiting: Cell<bool>,
    is_hidden_from_malloc: Cell<bool>,
    /// The old address of the block that is being resized.
    resized_from: Cell<usize>,
}

thread_local! {
    static LOCAL: Local = const {
        Local {
            epoch: Cell::new(0),
            skip: Cell::new(0),
            frees: Cell::new(Frees::Record),
            recorder: Cell::new(ptr::null_mut()),
            is_exiting: Cell::new(false),
            is_hidden_from_malloc: Cell::new(false),
            resized_from: Cell::new(0),
        }
    };
}

#[inline(always)]
fn local<'a>() -> &'a Local {
    // SAFETY: The value has no destructor, so it lives as long as the thread, and the reference
    // cannot leave the thread, as `Local` is not `Sync`.
    unsafe { &*LOCAL.with(|local| local as *const Local) }
}

/// Whether an allocation of this size can pass unseen. If so, it is counted off.
#[inline(always)]
pub(crate) fn skips(size: usize) -> bool {
    skips_in(registry::epoch, size)
}

/// The same, but never while `malloc` is tracked.
#[inline(always)]
pub(crate) fn skips_quickly(size: usize) -> bool {
    skips_in(registry::quick_epoch, size)
}

#[inline(always)]
fn skips_in(epoch: impl FnOnce() -> usize, size: usize) -> bool {
    let local = local();
    let skip = local.skip.get();
    let skips =
        skip > size && local.epoch.get() == epoch() && matches!(gate::current(), Gate::Open);
    if skips {
        local.skip.set(skip - size);
    }
    skips
}

/// The ways in which a block is given up.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Dealloc,
    Realloc,
}

/// Whether freeing or resizing this block may concern a live heap, or several scopes. A free
/// that needs only counting is counted here.
#[inline(always)]
pub(crate) fn follows(block: *mut u8, call: Call) -> bool {
    if !registry::has_exact_scope() {
        return live::may_be_sampled(block as usize);
    }
    let local = local();
    if local.epoch.get() != registry::epoch() {
        return true;
    }
    match local.frees.get() {
        Frees::Count(frees) => {
            if let (Call::Dealloc, Gate::Open) = (call, gate::current()) {
                // SAFETY: The bindings change only while the gate is shut, and `frees` with them.
                unsafe { &*frees }.add(1);
            }
            false
        }
        Frees::Record => true,
        Frees::IfSampled => live::may_be_sampled(block as usize),
    }
}

/// Records an allocation, unless `address` is 0 because it failed.
#[inline(always)]
pub(crate) fn allocated(registers: &Registers, address: usize, size: usize, request: Request) {
    if address == 0 {
        return end::expect_abort();
    }
    let Some(exclusive) = Exclusive::claim_if_open() else { return };
    let local = local();
    let recorder = local.recorder.get();
    let is_counted = local.epoch.get() == registry::epoch()
        && recorder as usize != 0
        // SAFETY: As in `Local::recorder`.
        && unsafe { &mut *recorder }.count_known(registers, size);
    if !is_counted {
        record(registers, address, size, request, exclusive);
    }
}

#[inline(never)]
fn record(
    registers: &Registers,
    address: usize,
    size: usize,
    request: Request,
    exclusive: Exclusive,
) {
    let local = local();
    contain_panics(|| {
        if let Some(recorder) = local.recorder(&exclusive) {
            recorder.allocated(registers, Allocation { address, size, request }, &local.skip);
        }
        local.give_back_if_exiting(&exclusive);
    });
}

/// A fault of ours costs one record, and not the program.
#[inline(always)]
fn contain_panics(work: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
        drop(panic);
    }
}

/// Records a free, before the block is handed back.
#[inline(never)]
pub(crate) fn freeing(address: usize, size: usize) {
    let Some(exclusive) = Exclusive::claim() else { return };
    let local = local();
    contain_panics(|| {
        if let Some(recorder) = local.recorder(&exclusive) {
            recorder.freeing(address, size, exclusive.was_open(), &local.skip);
        }
        local.give_back_if_exiting(&exclusive);
    });
}

/// Takes a block that is about to be resized out of the live heaps that know it.
#[inline(never)]
pub(crate) fn resizing(address: usize, size: usize) {
    let Some(exclusive) = Exclusive::claim() else { return };
    contain_panics(|| {
        if let Some(recorder) = local().recorder(&exclusive) {
            recorder.begin_resize(address, size);
        }
    });
}

/// Follows [`resizing`], and puts the block back if the resize has failed.
#[inline(always)]
pub(crate) fn resized(address: usize, size: usize, has_failed: bool) {
    #[cold]
    fn finish(address: usize, size: usize, has_failed: bool) {
        let Some(exclusive) = Exclusive::claim() else { return };
        contain_panics(|| {
            if let Some(recorder) = local().recorder(&exclusive).filter(|_| has_failed) {
                recorder.undo_resize(address, size);
            }
            local().give_back_if_exiting(&exclusive);
        });
    }
    if has_failed || local().is_exiting.get() {
        finish(address, size, has_failed);
    }
}

/// Gives a deferred runtime's frames to the allocations that wait for them.
pub(crate) fn receive_guest_stack(frames: &[RawFrame]) {
    let Some(exclusive) = Exclusive::claim() else { return };
    if let Some(recorder) = local().recorder(&exclusive) {
        recorder.resolve(frames);
    }
}

/// Lets `change` enter or leave scopes. `None` inside the hook, as in a signal handler that
/// interrupted it.
pub(crate) fn with_recorder<T>(change: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let exclusive = Exclusive::claim()?;
    with_room(Room::HOOK, || {
        let local = local();
        local.adopt_recorder();
        let recorder = local.recorder(&exclusive)?;
        recorder.count_skipped(local.skip.get());
        let result = change(recorder);
        local.reflect(recorder);
        local.give_back_if_exiting(&exclusive);
        Some(result)
    })
}

impl Local {
    /// The recorder, up to date with the shared scopes. Callers use one borrow at a time.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the token stands for exclusive access")]
    fn recorder<'a>(&self, exclusive: &'a Exclusive) -> Option<&'a mut Recorder> {
        if self.epoch.get() != registry::epoch() {
            self.catch_up(exclusive);
        }
        // SAFETY: The pointer is this thread's own, and the token keeps the hook from re-entering.
        unsafe { self.recorder.get().as_mut() }
    }

    #[cold]
    #[inline(never)]
    fn catch_up(&self, exclusive: &Exclusive) {
        let _errno = KeepErrno::now();
        with_room(Room::HOOK, || self.watch_shared_scopes(exclusive));
    }

    fn watch_shared_scopes(&self, _: &Exclusive) {
        self.epoch.set(registry::epoch());
        let shared = registry::shared();
        if !shared.is_empty() {
            self.adopt_recorder();
        }
        // SAFETY: As in `recorder`.
        match unsafe { self.recorder.get().as_mut() } {
            Some(recorder) => {
                recorder.count_skipped(self.skip.get());
                recorder.watch(&shared);
                self.reflect(recorder);
            }
            None => {
                self.skip.set(usize::MAX);
                self.set_frees(Frees::IfSampled);
            }
        }
    }

    fn reflect(&self, recorder: &mut Recorder) {
        self.skip.set(recorder.grant_skip());
        self.set_frees(recorder.frees());
    }

    fn set_frees(&self, frees: Frees) {
        // A tracked `free` would count Rust's frees a second time.
        let counts_twice = registry::tracks_malloc() && matches!(frees, Frees::Count(_));
        self.frees.set(if lifecycle::has_exit_begun() || counts_twice {
            Frees::Record
        } else {
            frees
        });
    }

    fn adopt_recorder(&self) {
        if self.recorder.get().is_null() {
            let idle = IDLE.lock().pop();
            let mut recorder = Box::new(idle.unwrap_or_default());
            // SAFETY: It goes into this thread's state, and leaves that only for `IDLE`.
            unsafe { recorder.move_to_this_thread() };
            self.skip.set(recorder.grant_skip());
            self.recorder.set(Box::into_raw(recorder));
            THREAD_EXIT.arm();
        }
    }

    #[inline(always)]
    fn give_back_if_exiting(&self, exclusive: &Exclusive) {
        if self.is_exiting.get() {
            self.give_back_unless_entered(exclusive);
        }
    }

    #[cold]
    fn give_back_unless_entered(&self, exclusive: &Exclusive) {
        // SAFETY: As in `recorder`.
        if unsafe { self.recorder.get().as_ref() }.is_some_and(|recorder| !recorder.is_entered()) {
            with_room(Room::HOOK, || self.give_back(exclusive));
        }
    }

    fn give_back(&self, _: &Exclusive) {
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
    if let Some(exclusive) = Exclusive::claim() {
        local().is_exiting.set(true);
        contain_panics(|| with_room(Room::HOOK, || local().give_back(&exclusive)));
    }
}

/// The thread's name, also while it exits.
pub(crate) fn thread_name() -> Option<std::sync::Arc<str>> {
    stackspy_process::prepare_thread_names();
    with_recorder(Recorder::thread_name)
}
