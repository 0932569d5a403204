//! Records the calls of an allocator whose `free` is told no size, as C's is not. Runs in the
//! allocator hook.

use std::ffi::c_void;

use stackspy_process::gate::HookToken;
use stackspy_process::{copies, end};
use stackspy_stacks::unwind::Registers;

use super::allocator::hidden_from_malloc;
use super::binding::Allocation;
use super::recorder::{Free, note_resize_of};
use super::thread_state::{CallStep, count_by_memo, has_live_heap, in_hook, this_thread};
use crate::hook::{self, Release};
use crate::scope::ledger::AllocationKind;
use crate::scope::registry;

pub(super) type Block = *mut c_void;

#[inline(always)]
fn is_watched() -> bool {
    registry::is_armed() && !this_thread().is_hidden_from_malloc.get()
}

/// Records the block that `call` allocates.
#[inline(always)]
pub(super) fn allocate(size: usize, call: impl FnOnce() -> Block) -> Block {
    if is_watched() && !hook::skips(size) {
        recorded(size, AllocationKind::New, call)
    } else {
        call()
    }
}

/// Records the block that `call` returns. This is out of line, so that the idle path stays a jump
/// and each stack starts in a frame of ours.
#[inline(never)]
fn recorded(size: usize, request: AllocationKind, call: impl FnOnce() -> Block) -> Block {
    let block = call();
    if block.is_null() {
        end::expect_abort();
        return block;
    }
    // Asking may allocate the other copy's thread-locals.
    if copies::are_several() && hidden_from_malloc(copies::is_other_working) {
        return block;
    }
    let registers = &Registers::here();
    let Some(token) = HookToken::claim_if_recording() else { return block };
    let is_counted = count_by_memo(&token, registers, block.addr(), size);
    if !is_counted || has_live_heap(&token) {
        let allocation = &Allocation { address: block.addr(), size, request };
        in_hook(token, CallStep::Last, move |recorder| {
            if !is_counted {
                recorder.allocated(registers, allocation, &this_thread().skip);
            }
            recorder.keep_size(allocation.address, size);
        });
    }
    block
}

/// Records that `call` gives a block, which is not null, a new size. `size_of_old` is asked if no
/// live heap has kept the old size. `call` is told that size, or 0 if nothing follows the block.
#[inline(always)]
pub(super) fn resize(
    old: Block,
    size: usize,
    size_of_old: impl FnOnce() -> usize,
    call: impl FnOnce(usize) -> Block,
) -> Block {
    if is_watched() && (hook::follows(old.cast(), Release::Realloc) || !hook::skips(size)) {
        return resize_recorded(old, size, size_of_old, call);
    }
    call(0)
}

#[inline(never)]
fn resize_recorded(
    old: Block,
    size: usize,
    size_of_old: impl FnOnce() -> usize,
    call: impl FnOnce(usize) -> Block,
) -> Block {
    if size == 0 {
        note_free(old, size_of_old);
        return call(0);
    }
    note_resize_of(old.addr());
    if !hook::follows(old.cast(), Release::Realloc) {
        return recorded(size, AllocationKind::Resize, || call(0));
    }
    // The block is noted before the call, since another thread may be given the old address right
    // after it.
    let mut old_size = 0;
    if let Some(token) = HookToken::claim() {
        in_hook(token, CallStep::NotLast, |recorder| {
            old_size = recorder.take_size(old.addr()).unwrap_or_else(size_of_old);
            recorder.begin_resize(old.addr(), old_size);
        });
    }
    recorded(size, AllocationKind::Resize, || {
        let block = call(old_size);
        hook::resized(old.addr(), old_size, block.is_null());
        if let Some(token) = HookToken::claim_if_recording().filter(|_| block.is_null()) {
            in_hook(token, CallStep::Last, |recorder| recorder.keep_size(old.addr(), old_size));
        }
        block
    })
}

/// Records a free, before the block is handed back. `size` is asked if no live heap has kept that.
/// Returns the size, or 0 if nothing follows the block.
#[inline(always)]
pub(super) fn note_free(block: Block, size: impl FnOnce() -> usize) -> usize {
    let mut known_size = 0;
    if is_watched()
        && !block.is_null()
        && hook::follows(block.cast(), Release::Dealloc)
        && let Some(token) = HookToken::claim()
    {
        let is_counted = token.was_recording();
        let known_size = &mut known_size;
        in_hook(token, CallStep::Last, move |recorder| {
            *known_size = recorder.take_size(block.addr()).unwrap_or_else(size);
            let free = Free { address: block.addr(), size: *known_size, is_counted };
            if !recorder.free_quickly(free, &this_thread().skip) {
                recorder.freeing(free, &this_thread().skip);
            }
        });
    }
    known_size
}
