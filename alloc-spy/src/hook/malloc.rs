//! The functions that [`track_malloc!`](crate::track_malloc) puts in the place of the C library's.
//! Runs in the allocator hook.
//!
//! Each function calls the definition that it hides, and has that definition's contract.
#![allow(missing_docs, clippy::missing_safety_doc, reason = "they are the C library's functions")]

use std::ffi::{CStr, c_int};
use std::ops::ControlFlow;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_process::os;

use super::allocator::hidden_from_malloc;
use super::unsized_calls::{self, Block};
use crate::scope::registry;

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

/// Has the next definitions looked up now, unless a call has done so.
#[cfg(feature = "__preloaded")]
pub(crate) fn prepare() {
    next();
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

/// Makes a search in the C library find our functions too. A library that is loaded with
/// `RTLD_DEEPBIND` searches there first, and would free the host's blocks unseen.
pub(crate) fn cover_deep_binding() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let Some(next) = NEXT.get().filter(|_| !HAS_BEGUN.swap(true, Relaxed)) else { return };
    macro_rules! functions {
        ($($name:ident)*) => {
            [$((stringify!($name), next.$name as usize, $name as *const () as usize)),*]
        };
    }
    let functions =
        functions!(malloc calloc realloc free posix_memalign aligned_alloc memalign valloc pvalloc);
    os::visit_modules(&mut |module| {
        if !module.contains((libc::gnu_get_libc_version as *const ()).addr()) {
            return ControlFlow::Continue(());
        }
        // Another allocator that comes next might itself look for the C library's functions later.
        if functions.iter().all(|&(_, hidden, _)| module.contains(hidden)) {
            for os::Export { name, symbol } in module.exports() {
                if let Some((.., ours)) =
                    functions.iter().find(|it| it.0.as_bytes() == name.to_bytes())
                {
                    // SAFETY: The field is an aligned word, to which the loader adds the bias. Our
                    // function has the contract of the one that it hides.
                    unsafe {
                        module.overwrite(
                            (&raw const symbol.st_value).addr(),
                            ours.wrapping_sub(module.bias),
                        )
                    };
                }
            }
        }
        ControlFlow::Break(())
    });
}

/// Records the block that `call` allocates.
#[inline(always)]
fn allocate(size: usize, call: impl FnOnce(&Next) -> Block) -> Block {
    match next() {
        Some(next) => unsized_calls::allocate(size, || call(next)),
        None => NO_BLOCK,
    }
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
            // SAFETY: The caller vouches for the block.
            let size_of_old = || unsafe { libc::malloc_usable_size(old) };
            unsized_calls::resize(old, size, size_of_old, |_| call(next))
        }
        _ => allocate(size, call),
    }
}

pub unsafe extern "C" fn free(block: Block) {
    let Some(next) = next() else { return };
    // SAFETY: The caller's promises are passed on.
    unsafe {
        unsized_calls::note_free(block, || libc::malloc_usable_size(block));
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
