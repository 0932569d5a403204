//! Memory for stackspy's own data, apart from the host's allocator. Runs in the allocator hook.
//!
//! The host's allocator may count its blocks, hold a lock while it calls the hook, or have been
//! interrupted by a handler. And only a heap of our own can be measured, and can give a report's
//! memory back without touching the host's. Our blocks may be freed by any code, so they are told
//! by their address: each starts in an aligned region that holds nothing else.

mod regions;
mod reserve;
mod size_classes;
#[cfg(test)]
mod tests;

use std::alloc::Layout;
use std::ptr;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use self::regions::{bytes_given_back, mapped_bytes, mappings, owns};
pub use self::size_classes::Contents;
use self::size_classes::SizeClass;
use crate::inline::InlineAtomic;
use crate::{gate, spare_stack};

/// 1 once the heap is switched off, else 0. The hook can load this type cheaply.
static IS_OFF: AtomicU16 = AtomicU16::new(0);
/// 1 once the heap takes the place of the system's allocator too, else 0.
static REPLACES_SYSTEM: AtomicU16 = AtomicU16::new(0);

/// Stops using our own heap. A standard library that is linked dynamically would free our blocks as
/// the system's.
pub fn switch_off() {
    IS_OFF.store(1, Relaxed);
}

/// Whether new blocks of ours should come from this heap, and not from an allocator of the host's.
#[inline(always)]
pub fn is_on() -> bool {
    IS_OFF.load_inline(Relaxed) == 0
}

/// Has our blocks come from this heap even where the host uses the system's allocator. The global
/// allocator must look for them among its frees from now on.
pub fn replace_system() {
    REPLACES_SYSTEM.store(1, Release);
}

/// Whether the heap is on, and [`replace_system`] has been called.
#[inline(always)]
pub fn replaces_system() -> bool {
    REPLACES_SYSTEM.load_inline(Acquire) != 0 && is_on()
}

/// A new block. Without memory it is null, unless the work at hand can be abandoned.
#[inline(never)]
pub fn allocate(layout: Layout, contents: Contents) -> *mut u8 {
    let block = match SizeClass::of(layout) {
        Some((class, size)) => class.take(size, contents),
        None => regions::map(layout),
    };
    if block.is_null() {
        spare_stack::abandon();
    }
    block
}

/// # Safety
/// `block` must have come from [`allocate`] with this layout, and not be used again.
#[inline(never)]
pub unsafe fn free(block: *mut u8, layout: Layout) {
    // SAFETY: The layout leads to where the block came from.
    unsafe {
        match SizeClass::of(layout) {
            Some((class, _)) => class.give_back(block),
            None => regions::unmap(block, layout),
        }
    }
}

/// Whether a block of ours can take this size where it lies.
pub fn fits_in_place(layout: Layout, new: Layout) -> bool {
    let taken =
        |layout| SizeClass::of(layout).map_or_else(|| regions::bytes_for(layout), |it| it.1);
    taken(layout) == taken(new)
}

/// Copies as much of a block as fits into a new one, unless that is null, and returns the new one.
///
/// # Safety
/// Both blocks must have the sizes given, and be apart.
pub unsafe fn copy(old: *mut u8, old_size: usize, new: *mut u8, new_size: usize) -> *mut u8 {
    if !new.is_null() {
        // SAFETY: Both blocks hold the bytes that are copied.
        unsafe { ptr::copy_nonoverlapping(old, new, old_size.min(new_size)) };
    }
    new
}

/// Sets address space aside for when the host has used up its limit, if this heap is in use.
pub fn refill_reserve() {
    if mapped_bytes() > 0 {
        reserve::refill();
    }
}

/// Gives the regions without any block in use back to the system. Call this after a report.
pub fn trim() {
    let _own_work = gate::own_work();
    SizeClass::all().for_each(SizeClass::trim);
}
