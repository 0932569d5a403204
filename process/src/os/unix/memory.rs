//! Memory straight from the kernel. Runs in the allocator hook.

use std::alloc::Layout;
use std::ptr;

/// Maps zeros, at `place` if that is free, and else where the kernel chooses.
fn map(bytes: usize, place: usize) -> Option<usize> {
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: Without `MAP_FIXED`, a new mapping disturbs nothing.
    let start = unsafe { libc::mmap(place as *mut _, bytes, access, kind, -1, 0) };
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

/// Maps a block of zeros, at `place` if it can, or returns null. The size and the alignment must be
/// whole pages.
pub(crate) fn map_aligned(layout: Layout, place: usize) -> *mut u8 {
    let Some(start) = map(layout.size(), place) else { return ptr::null_mut() };
    if start.is_multiple_of(layout.align()) {
        return without_huge_pages(start, layout.size());
    }
    // SAFETY: The mapping is new.
    unsafe { unmap(start, layout.size()) };
    let Some(mapped) = map(layout.size() + layout.align(), 0) else { return ptr::null_mut() };
    let start = mapped.next_multiple_of(layout.align());
    // SAFETY: Both ends belong to the new mapping.
    unsafe {
        unmap(mapped, start - mapped);
        unmap(start + layout.size(), mapped + layout.align() - start);
    }
    without_huge_pages(start, layout.size())
}

/// A huge page would make several sparsely used regions resident as a whole.
#[cfg_attr(
    not(target_os = "linux"),
    expect(unused_variables, reason = "only Linux has the advice")
)]
fn without_huge_pages(start: usize, bytes: usize) -> *mut u8 {
    let start = ptr::with_exposed_provenance_mut::<u8>(start);
    // SAFETY: The range is a mapping of ours, whose contents stay.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::madvise(start.cast(), bytes, libc::MADV_NOHUGEPAGE)
    };
    start
}

/// # Safety
/// `start` must have come from [`map_aligned`] with this layout, and be unused.
pub(crate) unsafe fn unmap_aligned(start: *mut u8, layout: Layout) {
    // SAFETY: The caller vouches for the range.
    unsafe { unmap(start.addr(), layout.size()) }
}

/// Takes address space that cannot be used, and returns its start.
pub(crate) fn reserve(bytes: usize) -> Option<usize> {
    let kind = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: Without `MAP_FIXED`, a new mapping disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_NONE, kind, -1, 0) };
    (start != libc::MAP_FAILED).then(|| start.addr())
}

/// # Safety
/// The range must be empty, or a part of one from [`reserve`] that has not been given back.
pub(crate) unsafe fn unreserve(start: usize, bytes: usize) {
    // SAFETY: The caller vouches for the range.
    unsafe { unmap(start, bytes) }
}

/// The bytes of the guard below a stack: a whole page on every system.
#[cfg(target_os = "linux")]
const GUARD: usize = 64 << 10;

/// The lowest address of a new stack, which has a guard below it.
#[cfg(target_os = "linux")]
pub(crate) fn map_stack(bytes: usize) -> Option<usize> {
    let guard = map(GUARD + bytes, 0)?;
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
