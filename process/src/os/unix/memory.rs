//! Memory straight from the kernel. Runs in the allocator hook.

use std::alloc::Layout;
use std::ptr;

fn map(bytes: usize) -> Option<usize> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: A new mapping at an address of the kernel's choice disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
    (start != libc::MAP_FAILED).then(|| start.expose_provenance())
}

/// # Safety
/// The range must be ours and unused.
unsafe fn unmap(start: usize, bytes: usize) {
    if bytes > 0 {
        // SAFETY: The caller vouches for the range.
        unsafe { libc::munmap(start as *mut _, bytes) };
    }
}

/// Zeros, or null. The size and the alignment must be whole pages.
pub(crate) fn map_aligned(layout: Layout) -> *mut u8 {
    let Some(mapped) = map(layout.size() + layout.align()) else { return ptr::null_mut() };
    let start = mapped.next_multiple_of(layout.align());
    // SAFETY: Both ends belong to the new mapping.
    unsafe {
        unmap(mapped, start - mapped);
        unmap(start + layout.size(), mapped + layout.align() - start);
    }
    ptr::with_exposed_provenance_mut(start)
}

/// # Safety
/// `start` must have come from [`map_aligned`] with this layout, and be unused.
pub(crate) unsafe fn unmap_aligned(start: *mut u8, layout: Layout) {
    // SAFETY: The caller vouches for the range.
    unsafe { unmap(start.addr(), layout.size()) }
}

/// A whole page on every system.
#[cfg(target_os = "linux")]
const GUARD: usize = 64 << 10;

/// The lowest address of a new stack, which has a guard below it.
#[cfg(target_os = "linux")]
pub(crate) fn map_stack(bytes: usize) -> Option<usize> {
    let guard = map(GUARD + bytes)?;
    // SAFETY: The range belongs to the new mapping.
    unsafe { libc::mprotect(guard as *mut _, GUARD, libc::PROT_NONE) };
    Some(guard + GUARD)
}

/// # Safety
/// `start` must have come from [`map_stack`] with this size, and be unused.
#[cfg(target_os = "linux")]
pub(crate) unsafe fn unmap_stack(start: usize, bytes: usize) {
    // SAFETY: The caller vouches for the range.
    unsafe { unmap(start - GUARD, GUARD + bytes) }
}

/// The start and the end of this thread's stack.
#[cfg(target_os = "linux")]
pub(crate) fn thread_stack() -> Option<(usize, usize)> {
    let _errno = super::KeepErrno::now();
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut start, mut size) = (ptr::null_mut(), 0);
    // SAFETY: The attributes are used only after they were filled, and destroyed once.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
    }
    let end = start.addr() + size;
    if cfg!(target_env = "musl") && crate::os::is_main_thread() {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid place.
        unsafe { libc::getrlimit(libc::RLIMIT_STACK, &mut limit) };
        size = size_when_grown(size, limit.rlim_cur.try_into().unwrap_or(usize::MAX));
    }
    Some((end - size, end))
}

/// musl tells only how much of the main thread's stack is mapped so far.
#[cfg(target_os = "linux")]
fn size_when_grown(mapped: usize, limit: usize) -> usize {
    /// Whatever the limit, the kernel maps nothing else this close to that stack.
    const KEPT_FREE: usize = 64 << 20;
    // Arguments and variables lie above the stack, and take up to a quarter of the limit.
    (limit.min(KEPT_FREE) / 4 * 3).max(mapped)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn musls_main_stack_counts_as_far_as_it_can_safely_grow() {
        let grown = [8 << 20, usize::MAX, 0].map(|limit| size_when_grown(132 << 10, limit));
        assert_eq!(grown, [6 << 20, 48 << 20, 132 << 10]);
    }
}
