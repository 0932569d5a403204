//! Decides, from one thread-local, what a call of the allocator needs, and passes it to the
//! thread's [`Recorder`]. Runs in the allocator hook.
//!
//! The recorder is used only under the gate's [`Exclusive`] token, so the hook's own allocations
//! pass straight through.

pub(crate) mod allocator;
mod binding;
stackspy_process::if_malloc_can_be_tracked!({
    pub mod malloc;
});
pub(crate) mod reach;
pub(crate) mod recorder;

mod thread_state;

use stackspy_process::end;
use stackspy_process::gate::{self, Exclusive, Gate};
use stackspy_stacks::RawFrame;
use stackspy_stacks::unwind::Registers;

use self::binding::Allocation;
use self::recorder::{Frees, Recorder};
pub(crate) use self::thread_state::with_recorder;
use self::thread_state::{Step, count_known, in_hook, this_thread};
use crate::live;
use crate::scope::ledger::Request;
use crate::scope::registry;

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
    let local = this_thread();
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
    let local = this_thread();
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
    if !count_known(&exclusive, registers, size) {
        let allocation = Allocation { address, size, request };
        in_hook(exclusive, Step::Last, move |recorder| {
            recorder.allocated(registers, allocation, &this_thread().skip);
        });
    }
}

/// Records a free, before the block is handed back.
#[inline(always)]
pub(crate) fn freeing(address: usize, size: usize) {
    let Some(exclusive) = Exclusive::claim() else { return };
    let counts = exclusive.was_open();
    in_hook(exclusive, Step::Last, move |recorder| {
        recorder.freeing(address, size, counts, &this_thread().skip);
    });
}

/// Takes a block that is about to be resized out of the live heaps that know it.
#[inline(always)]
pub(crate) fn resizing(address: usize, size: usize) {
    let Some(exclusive) = Exclusive::claim() else { return };
    in_hook(exclusive, Step::NotLast, move |recorder| recorder.begin_resize(address, size));
}

/// Follows [`resizing`], and puts the block back if the resize has failed.
#[inline(always)]
pub(crate) fn resized(address: usize, size: usize, has_failed: bool) {
    #[cold]
    fn finish(address: usize, size: usize, has_failed: bool) {
        let Some(exclusive) = Exclusive::claim() else { return };
        in_hook(exclusive, Step::Last, |recorder| {
            if has_failed {
                recorder.undo_resize(address, size);
            }
        });
    }
    if has_failed || this_thread().is_exiting.get() {
        finish(address, size, has_failed);
    }
}

/// Gives a deferred runtime's frames to the allocations that wait for them.
pub(crate) fn receive_guest_stack(frames: &[RawFrame]) {
    let Some(exclusive) = Exclusive::claim() else { return };
    in_hook(exclusive, Step::NotLast, |recorder| recorder.resolve(frames));
}

/// The thread's name, also while it exits.
pub(crate) fn thread_name() -> Option<std::sync::Arc<str>> {
    stackspy_process::prepare_thread_names();
    with_recorder(Recorder::thread_name)
}
