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

/// Maps a block of zeros, or returns null. The size and the alignment must be whole pages.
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

/// The bytes of the guard below a stack: a whole page on every system.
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
