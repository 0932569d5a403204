//! Decides, from one thread-local, what a call of the allocator needs, and passes it to the
//! thread's [`Recorder`]. Runs in the allocator hook.
//!
//! The recorder is used only under the gate's [`HookToken`] token, so the hook's own allocations
//! pass straight through.

pub(crate) mod allocator;
mod binding;
mod drawing;
pub(crate) mod harness;
mod labelling;
stackspy_process::if_malloc_can_be_tracked!({
    #[cfg(feature = "__preloaded")]
    pub(crate) mod linked_allocator;
    pub mod malloc;
    mod unsized_calls;
});
pub(crate) mod reach;
pub(crate) mod recorder;

mod thread_state;

use stackspy_process::end;
use stackspy_process::gate::{self, Gate, HookToken};
use stackspy_stacks::RawFrame;
use stackspy_stacks::unwind::Registers;

use self::binding::Allocation;
use self::recorder::{Frees, Recorder};
pub(crate) use self::thread_state::with_recorder;
use self::thread_state::{CallStep, count_by_memo, in_hook, record_free, this_thread};
use crate::live;
use crate::scope::ledger::AllocationKind;
use crate::scope::registry;

/// Whether an allocation of this size can pass unrecorded. If so, its size is taken off the
/// thread's skip.
#[inline(always)]
pub(crate) fn skips(size: usize) -> bool {
    skips_in(registry::epoch, size)
}

/// Like [`skips`], but always false while `malloc` is tracked.
#[inline(always)]
pub(crate) fn skips_quickly(size: usize) -> bool {
    skips_in(registry::quick_epoch, size)
}

#[inline(always)]
fn skips_in(epoch: impl FnOnce() -> usize, size: usize) -> bool {
    let local = this_thread();
    let skip = local.skip.get();
    let skips =
        skip > size && local.epoch.get() == epoch() && matches!(gate::current(), Gate::Recording);
    if skips {
        local.skip.set(skip - size);
    }
    skips
}

/// The ways in which a block is given up.
#[derive(Clone, Copy)]
pub(crate) enum Release {
    Dealloc,
    Realloc,
}

/// Whether freeing or resizing this block may concern a live heap, or several scopes. A free
/// that needs only counting is counted here.
#[inline(always)]
pub(crate) fn follows(block: *mut u8, call: Release) -> bool {
    if !registry::has_exact_scope() {
        return live::may_be_sampled(block as usize);
    }
    let local = this_thread();
    if local.epoch.get() != registry::epoch() {
        return true;
    }
    match local.frees.get() {
        Frees::Count(frees) => {
            if let (Release::Dealloc, Gate::Recording) = (call, gate::current()) {
                // SAFETY: The bindings change only with the gate at `InHook`, and `frees` with
                // them.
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
pub(crate) fn allocated(
    registers: &Registers,
    address: usize,
    size: usize,
    request: AllocationKind,
) {
    if address == 0 {
        return end::expect_abort();
    }
    let Some(token) = HookToken::claim_if_recording() else { return };
    if !count_by_memo(&token, registers, address, size) {
        let allocation = &Allocation { address, size, request };
        in_hook(token, CallStep::Last, move |recorder| {
            recorder.allocated(registers, allocation, &this_thread().skip);
        });
    }
}

/// Records a free, before the block is handed back.
#[inline(always)]
pub(crate) fn freeing(address: usize, size: usize) {
    let Some(token) = HookToken::claim() else { return };
    record_free(token, address, size);
}

/// Takes a block that is about to be resized out of the live heaps that know it.
#[inline(always)]
pub(crate) fn resizing(address: usize, size: usize) {
    let Some(token) = HookToken::claim() else { return };
    in_hook(token, CallStep::NotLast, move |recorder| recorder.begin_resize(address, size));
}

/// Follows [`resizing`], and puts the block back if the resize has failed.
#[inline(always)]
pub(crate) fn resized(address: usize, size: usize, has_failed: bool) {
    #[cold]
    fn finish(address: usize, size: usize, has_failed: bool) {
        let Some(token) = HookToken::claim() else { return };
        in_hook(token, CallStep::Last, |recorder| {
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
    let Some(token) = HookToken::claim() else { return };
    in_hook(token, CallStep::NotLast, |recorder| recorder.resolve(frames));
}

/// The thread's name, also while it exits.
pub(crate) fn thread_name() -> Option<std::sync::Arc<str>> {
    stackspy_process::prepare_thread_names();
    with_recorder(Recorder::thread_name)
}
