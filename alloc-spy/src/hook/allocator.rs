//! The global allocator. Runs in the allocator hook.

use std::alloc::{GlobalAlloc, Layout, System};

use stackspy_process::gate::{self, Gate};
use stackspy_process::lifecycle;
use stackspy_process::own_heap::{self, Contents};
use stackspy_run::forked;
use stackspy_stacks::unwind::Registers;

use super::recorder::note_resize_of;
use super::thread_state::this_thread;
use crate::hook::{self, Release};
use crate::live::stale_pointers;
use crate::scope::ledger::AllocationKind;
use crate::scope::registry;

/// Calls the inner allocator, whose own calls of a tracked `malloc` must not count again.
macro_rules! counted_once {
    ($call:expr) => {
        if registry::tracks_malloc() { hidden_from_malloc(move || $call) } else { $call }
    };
}

/// Runs `work` with a tracked `malloc` passing all its calls through.
#[cold]
#[inline(never)]
pub(super) fn hidden_from_malloc<T>(work: impl FnOnce() -> T) -> T {
    let is_hidden = &this_thread().is_hidden_from_malloc;
    let was_hidden = is_hidden.replace(true);
    let result = work();
    is_hidden.set(was_hidden);
    result
}

/// While `malloc` is tracked, a block that no scope wants is counted off only after it is made.
#[inline(always)]
fn is_skipped_late(block: *mut u8, size: usize) -> bool {
    registry::tracks_malloc() && block as usize != 0 && skips_beside_malloc(size)
}

#[inline(always)]
fn skips_beside_malloc(size: usize) -> bool {
    let skips = hook::skips(size);
    // Unlike a call of `malloc`, one of Rust's allocator holds no lock of the C library's.
    if !skips && forked::is_waiting() && gate::current() == Gate::Recording {
        forked::note_allocator_call(|| true);
    }
    skips
}

/// A block for our own work, in the place of one from the system's allocator. Without address space
/// for one, that allocator may still have some in reserve.
#[cold]
#[inline(never)]
fn from_own_heap(layout: Layout, contents: Contents) -> Option<*mut u8> {
    let block = own_heap::replaces_system().then(|| own_heap::allocate(layout, contents))?;
    (!block.is_null()).then_some(block)
}

/// A global allocator that forwards to another one, and records while a scope is open.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// #[global_allocator]
/// static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() {}
/// ```
///
/// It changes no layout and adds no header. While nothing records, a call costs one more load and
/// branch, or two around another allocator. If the program has several wrapping allocators, make
/// this the outermost.
#[derive(Debug, Default)]
pub struct Allocator<A = System> {
    inner: A,
    /// Whether our own data may come from `inner`. The system's allocator neither minds nor tells,
    /// and serves us until [`registry::use_own_heap`] is called.
    shares_inner: bool,
}

impl Allocator {
    /// Wraps the system allocator.
    pub const fn system() -> Self {
        // Unlike glibc, musl keeps no address space for each thread. Once the host had used up its
        // limit, the next block of our threads would abort the program.
        Self { inner: System, shares_inner: !cfg!(target_env = "musl") }
    }
}

impl<A> Allocator<A> {
    /// Wraps any allocator, which gets the program's calls and none of stackspy's own.
    pub const fn new(inner: A) -> Self {
        Self { inner, shares_inner: false }
    }

    /// The allocator inside.
    pub const fn inner(&self) -> &A {
        &self.inner
    }
}

// SAFETY: Each method calls the inner allocator's once, with the caller's arguments, and returns
// its result; or else our own heap's, to which each of its blocks goes back. The hook never unwinds,
// and changes no byte of a block that the program may rely on.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Allocator<A> {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        unsafe {
            if !self.shares_inner && gate::is_own_work() && own_heap::is_on() {
                return own_heap::allocate(layout, Contents::Any);
            }
            if registry::is_armed() && !hook::skips_quickly(layout.size()) {
                return Self::alloc_recorded(layout.size(), layout, self);
            }
            self.inner.alloc(layout)
        }
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        unsafe {
            if !self.shares_inner && gate::is_own_work() && own_heap::is_on() {
                return own_heap::allocate(layout, Contents::Zeros);
            }
            if registry::is_armed() && !hook::skips_quickly(layout.size()) {
                return Self::alloc_zeroed_recorded(layout.size(), layout, self);
            }
            self.inner.alloc_zeroed(layout)
        }
    }

    #[inline(always)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        unsafe {
            if !self.shares_inner && own_heap::owns(block) {
                return self.realloc_own(block, layout, new_size);
            }
            if registry::checks_frees() {
                if self.shares_inner && own_heap::owns(block) {
                    return self.realloc_own(block, layout, new_size);
                }
                if hook::follows(block, Release::Realloc) || !hook::skips_quickly(new_size) {
                    return self.realloc_recorded(block, layout, new_size);
                }
            }
            self.inner.realloc(block, layout, new_size)
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller's promises are passed on.
        unsafe {
            if !self.shares_inner && own_heap::owns(block) {
                return own_heap::free(block, layout);
            }
            if registry::checks_frees() {
                if self.shares_inner && own_heap::owns(block) {
                    return own_heap::free(block, layout);
                }
                // A tracked `free` follows just the blocks that we do, so it needs no hiding here.
                if hook::follows(block, Release::Dealloc) {
                    return Self::dealloc_recorded(block, layout.size(), layout, self);
                }
            }
            self.inner.dealloc(block, layout);
        }
    }
}

/// The recording paths are out of line, so that the idle path stays a jump and each stack starts in
/// a frame of ours. They have the contracts of the methods that call them.
///
/// The frequent ones take the size before the layout and `self` last, which is the order of the
/// arguments of `__rust_alloc`. In any other order, each call would move registers, recorded or not.
///
/// The reports at exit never call the inner allocator, which a handler that calls `exit` may have
/// interrupted. From then on, every free comes here: see [`registry::arm_for_exit`].
impl<A: GlobalAlloc> Allocator<A> {
    #[cold]
    #[inline(never)]
    unsafe fn alloc_recorded(size: usize, layout: Layout, this: &Self) -> *mut u8 {
        if gate::is_own_work()
            && let Some(block) = from_own_heap(layout, Contents::Any)
        {
            return block;
        }
        // SAFETY: The caller's promises are passed on.
        let block = unsafe { counted_once!(this.inner.alloc(layout)) };
        if is_skipped_late(block, size) {
            return block;
        }
        hook::allocated(&Registers::here(), block as usize, size, AllocationKind::New);
        block
    }

    #[cold]
    #[inline(never)]
    unsafe fn alloc_zeroed_recorded(size: usize, layout: Layout, this: &Self) -> *mut u8 {
        if gate::is_own_work()
            && let Some(block) = from_own_heap(layout, Contents::Zeros)
        {
            return block;
        }
        // SAFETY: The caller's promises are passed on.
        let block = unsafe { counted_once!(this.inner.alloc_zeroed(layout)) };
        if is_skipped_late(block, size) {
            return block;
        }
        hook::allocated(&Registers::here(), block as usize, size, AllocationKind::New);
        block
    }

    #[cold]
    #[inline(never)]
    unsafe fn realloc_recorded(&self, old: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        if lifecycle::has_exit_begun() && lifecycle::works_at_exit() && own_heap::is_on() {
            // SAFETY: The caller vouches for the old block and the new size.
            return unsafe {
                let new = Layout::from_size_align_unchecked(new_size, layout.align());
                own_heap::copy(old, layout.size(), own_heap::allocate(new, Contents::Any), new_size)
            };
        }
        // The block is noted before the call, since another thread may be given the old address
        // right after it.
        let is_followed = hook::follows(old, Release::Realloc);
        if is_followed {
            hook::resizing(old as usize, layout.size());
        }
        // SAFETY: The caller's promises are passed on.
        let block = unsafe {
            let resize = || counted_once!(self.inner.realloc(old, layout, new_size));
            match !self.shares_inner && stale_pointers::is_any_heap_scanned() {
                true => stale_pointers::resize_hidden(old, layout.size(), new_size, resize),
                false => resize(),
            }
        };
        if is_followed {
            hook::resized(old as usize, layout.size(), block.is_null());
        } else if is_skipped_late(block, new_size) {
            return block;
        }
        note_resize_of(old as usize);
        hook::allocated(&Registers::here(), block as usize, new_size, AllocationKind::Resize);
        block
    }

    /// Resizes a block of our own heap. One that the host has been given, and grows, becomes the
    /// host's.
    #[cold]
    #[inline(never)]
    unsafe fn realloc_own(&self, old: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: The caller's promises are passed on, and the old block is freed once it is copied.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(new_size, layout.align());
            if gate::is_own_work() && own_heap::fits_in_place(layout, new_layout) {
                return old;
            }
            let new = own_heap::copy(old, layout.size(), self.alloc(new_layout), new_size);
            if !new.is_null() {
                own_heap::free(old, layout);
            }
            new
        }
    }

    #[cold]
    #[inline(never)]
    unsafe fn dealloc_recorded(block: *mut u8, size: usize, layout: Layout, this: &Self) {
        if lifecycle::has_exit_begun() && lifecycle::works_at_exit() {
            return;
        }
        hook::freeing(block as usize, size);
        // SAFETY: The caller's promises are passed on.
        unsafe {
            if !this.shares_inner && stale_pointers::is_any_heap_scanned() {
                stale_pointers::clear_old(block.expose_provenance(), size);
            }
            counted_once!(this.inner.dealloc(block, layout));
        }
    }
}
