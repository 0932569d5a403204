//! The functions that [`track_malloc!`](crate::track_malloc) puts in the place of the C library's.
//! Runs in the allocator hook.
//!
//! Each function calls the definition that it hides, and has that definition's contract.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "they are the C library's functions")]

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::copies;
use stackspy_process::gate::HookToken;
use stackspy_stacks::unwind::Registers;

use super::allocator::hidden_from_malloc;
use super::recorder::note_resize_of;
use super::thread_state::{CallStep, in_hook, this_thread};
use crate::hook::{self, Release};
use crate::live::LiveHeap;
use crate::scope::ledger::AllocationKind;
use crate::scope::registry;

type Block = *mut c_void;

const NO_BLOCK: Block = std::ptr::null_mut();

/// The definitions that come after ours: the C library's, or those of a preloaded allocator.
struct Next {
    malloc: unsafe extern "C" fn(usize) -> Block,
    calloc: unsafe extern "C" fn(usize, usize) -> Block,
    realloc: unsafe extern "C" fn(Block, usize) -> Block,
    free: unsafe extern "C" fn(Block),
    posix_memalign: unsafe extern "C" fn(*mut Block, usize, usize) -> c_int,
    aligned_alloc: unsafe extern "C" fn(usize, usize) -> Block,
    memalign: unsafe extern "C" fn(usize, usize) -> Block,
    valloc: unsafe extern "C" fn(usize) -> Block,
    pvalloc: unsafe extern "C" fn(usize) -> Block,
    pthread_getattr_np: unsafe extern "C" fn(libc::pthread_t, *mut libc::pthread_attr_t) -> c_int,
}

static NEXT: OnceLock<Next> = OnceLock::new();

/// The next definitions; `None` while they are being looked up. The loader copes with a failed
/// allocation then.
#[inline(always)]
fn next() -> Option<&'static Next> {
    NEXT.get().or_else(look_up_next)
}

/// Looks up the next definitions. There is no second thread yet, since starting one allocates.
#[cold]
fn look_up_next() -> Option<&'static Next> {
    /// # Safety
    /// `F` must be the type of the function.
    unsafe fn find<F: Copy>(name: &CStr) -> Option<F> {
        // SAFETY: The name is a C string, and the caller vouches for the type.
        unsafe {
            let address = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
            (!address.is_null()).then(|| std::mem::transmute_copy(&address))
        }
    }
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.swap(true, Relaxed) {
        return None;
    }
    registry::note_tracked_malloc();
    // SAFETY: Each field has the type of the function of its name.
    let next = unsafe {
        Next {
            malloc: find(c"malloc")?,
            calloc: find(c"calloc")?,
            realloc: find(c"realloc")?,
            free: find(c"free")?,
            posix_memalign: find(c"posix_memalign")?,
            aligned_alloc: find(c"aligned_alloc")?,
            memalign: find(c"memalign")?,
            valloc: find(c"valloc")?,
            pvalloc: find(c"pvalloc")?,
            pthread_getattr_np: find(c"pthread_getattr_np")?,
        }
    };
    Some(NEXT.get_or_init(|| next))
}

#[inline(always)]
fn is_watched() -> bool {
    registry::is_armed() && !this_thread().is_hidden_from_malloc.get()
}

/// Records the block that `call` allocates.
#[inline(always)]
fn allocate(size: usize, call: impl FnOnce(&Next) -> Block) -> Block {
    match next() {
        Some(next) if is_watched() && !hook::skips(size) => {
            recorded(size, AllocationKind::New, || call(next))
        }
        Some(next) => call(next),
        None => NO_BLOCK,
    }
}

/// Records the block that `call` returns. This is out of line, so that the idle path stays a jump
/// and each stack starts in a frame of ours.
#[inline(never)]
fn recorded(size: usize, request: AllocationKind, call: impl FnOnce() -> Block) -> Block {
    let block = call();
    // Asking may allocate the other copy's thread-locals.
    if copies::are_several() && hidden_from_malloc(copies::is_other_working) {
        return block;
    }
    let is_too_large = size > LiveHeap::LARGEST_KEPT_SIZE;
    // SAFETY: The block is null or alive.
    let size = if is_too_large { unsafe { libc::malloc_usable_size(block) } } else { size };
    let registers = Registers::here();
    hook::allocated(&registers, block.addr(), size, request);
    keep_size(block, size);
    block
}

#[inline(always)]
fn keep_size(block: Block, size: usize) {
    if let Some(token) = HookToken::claim_if_recording().filter(|_| !block.is_null()) {
        for_each_heap(token, move |heap| heap.keep_size(block.addr(), size));
    }
}

/// The size that a live heap has counted the block with.
///
/// # Safety
/// The block must be alive.
#[inline(always)]
unsafe fn take_size(block: Block) -> usize {
    let mut size = None;
    if let Some(token) = HookToken::claim() {
        for_each_heap(token, |heap| size = size.or(heap.take_size(block.addr())));
    }
    // SAFETY: The caller vouches for the block.
    size.unwrap_or_else(|| unsafe { libc::malloc_usable_size(block) })
}

#[inline(always)]
fn for_each_heap(token: HookToken, mut visit: impl FnMut(&LiveHeap)) {
    in_hook(token, CallStep::Last, move |recorder| {
        recorder.heaps().iter().for_each(|writer| visit(writer.heap()));
    });
}

pub unsafe extern "C" fn malloc(size: usize) -> Block {
    // SAFETY: The caller's promises are passed on.
    allocate(size, |next| unsafe { (next.malloc)(size) })
}

pub unsafe extern "C" fn calloc(count: usize, size: usize) -> Block {
    // SAFETY: The caller's promises are passed on.
    allocate(count.saturating_mul(size), |next| unsafe { (next.calloc)(count, size) })
}

pub unsafe extern "C" fn aligned_alloc(alignment: usize, size: usize) -> Block {
    // SAFETY: The caller's promises are passed on.
    allocate(size, |next| unsafe { (next.aligned_alloc)(alignment, size) })
}

pub unsafe extern "C" fn memalign(alignment: usize, size: usize) -> Block {
    // SAFETY: The caller's promises are passed on.
    allocate(size, |next| unsafe { (next.memalign)(alignment, size) })
}

pub unsafe extern "C" fn valloc(size: usize) -> Block {
    // SAFETY: The caller's promises are passed on.
    allocate(size, |next| unsafe { (next.valloc)(size) })
}

pub unsafe extern "C" fn pvalloc(size: usize) -> Block {
    // SAFETY: The caller's promises are passed on.
    allocate(size, |next| unsafe { (next.pvalloc)(size) })
}

pub unsafe extern "C" fn posix_memalign(place: *mut Block, alignment: usize, size: usize) -> c_int {
    let mut error = libc::ENOMEM;
    // SAFETY: The caller's promises are passed on, and the place is read only once it is filled.
    allocate(size, |next| unsafe {
        error = (next.posix_memalign)(place, alignment, size);
        if error == 0 { *place } else { NO_BLOCK }
    });
    error
}

pub unsafe extern "C" fn realloc(old: Block, size: usize) -> Block {
    // SAFETY: The caller's promises are passed on.
    let call = |next: &Next| unsafe { (next.realloc)(old, size) };
    match next() {
        Some(next) if !old.is_null() => {
            if is_watched() && (hook::follows(old.cast(), Release::Realloc) || !hook::skips(size)) {
                // SAFETY: The caller vouches for the block.
                return unsafe { resize_recorded(old, size, || call(next)) };
            }
            call(next)
        }
        _ => allocate(size, call),
    }
}

/// # Safety
/// The block must be alive.
#[inline(never)]
unsafe fn resize_recorded(old: Block, size: usize, call: impl FnOnce() -> Block) -> Block {
    if size == 0 {
        // SAFETY: The caller vouches for the block, which the call frees.
        unsafe { note_free(old) };
        return call();
    }
    note_resize_of(old.addr());
    if !hook::follows(old.cast(), Release::Realloc) {
        return recorded(size, AllocationKind::Resize, call);
    }
    // SAFETY: The caller vouches for the block.
    let old_size = unsafe { take_size(old) };
    // The block is noted before the call, since another thread may be given the old address right
    // after it.
    hook::resizing(old.addr(), old_size);
    recorded(size, AllocationKind::Resize, || {
        let block = call();
        hook::resized(old.addr(), old_size, block.is_null());
        if block.is_null() {
            keep_size(old, old_size);
        }
        block
    })
}

/// # Safety
/// The block must be alive.
#[inline(always)]
unsafe fn note_free(block: Block) {
    if hook::follows(block.cast(), Release::Dealloc) {
        // SAFETY: The caller vouches for the block.
        hook::freeing(block.addr(), unsafe { take_size(block) });
    }
}

pub unsafe extern "C" fn free(block: Block) {
    let Some(next) = next() else { return };
    // SAFETY: The caller's promises are passed on.
    unsafe {
        if is_watched() && !block.is_null() {
            note_free(block);
        }
        (next.free)(block);
    }
}

/// Wraps `pthread_getattr_np`, which allocates while it holds a lock of the thread's. The hook
/// calls it too, for the bounds of the stack, and would wait for that lock for ever.
pub unsafe extern "C" fn pthread_getattr_np(
    thread: libc::pthread_t,
    attributes: *mut libc::pthread_attr_t,
) -> c_int {
    let Some(next) = next() else { return libc::ENOMEM };
    // SAFETY: The caller's promises are passed on.
    hidden_from_malloc(|| unsafe { (next.pthread_getattr_np)(thread, attributes) })
}
