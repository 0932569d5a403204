//! Memory for stackspy's own data, apart from the host's allocator. Runs in the allocator hook.
//!
//! The host's allocator may count its blocks, hold a lock while it calls the hook, or have been
//! interrupted by a handler that calls `exit`. Our blocks may be freed by any code, so they are
//! told by their address: each starts in an aligned region that holds nothing else.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicUsize};

use crate::inline::InlineAtomic;
use crate::{fork, os, spare_stack};

const REGION: usize = 256 << 10;
const SMALLEST_BLOCK: usize = 16;
/// The number of size classes: one for each power of two below a region's size.
const CLASSES: usize = REGION.ilog2() as usize;
const TABLE_SLOTS: usize = 1 << 14;

/// The last address of each region in which blocks of ours start, or 0.
static REGIONS: [AtomicUsize; TABLE_SLOTS] = [const { AtomicUsize::new(0) }; TABLE_SLOTS];
static SIZE_CLASSES: [SizeClass; CLASSES] = [const { SizeClass::new() }; CLASSES];

/// 1 once the heap is switched off, else 0. The hook can load this type cheaply.
static IS_OFF: AtomicU16 = AtomicU16::new(0);

/// Stops using our own heap. A standard library that is linked dynamically would free our blocks as
/// the system's.
pub fn switch_off() {
    IS_OFF.store(1, Relaxed);
}

/// Whether new blocks of ours should come from this heap.
#[inline(always)]
pub fn is_on() -> bool {
    IS_OFF.load_inline(Relaxed) == 0
}

#[inline(always)]
fn slot_of(address: usize) -> &'static AtomicUsize {
    &REGIONS[address / REGION % TABLE_SLOTS]
}

/// Whether a block came from [`allocate`].
#[inline(always)]
pub fn owns(block: *mut u8) -> bool {
    slot_of(block as usize).load_inline(Relaxed) == block as usize | (REGION - 1)
}

/// A block of zeros. Without memory it is null, unless the work at hand can be abandoned.
#[inline(never)]
pub fn allocate(layout: Layout) -> *mut u8 {
    let block = try_allocate(layout);
    if block.is_null() {
        spare_stack::abandon();
    }
    block
}

fn try_allocate(layout: Layout) -> *mut u8 {
    let _errno = os::KeepErrno::now();
    let Some(size) = small_size(layout) else { return map_regions(in_regions(layout), 8) };
    let block = SIZE_CLASSES[size.ilog2() as usize].take(size);
    if !block.is_null() {
        // SAFETY: The block has at least this size.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    block
}

/// # Safety
/// `block` must have come from [`allocate`] with this layout, and not be used again.
#[inline(never)]
pub unsafe fn free(block: *mut u8, layout: Layout) {
    let _errno = os::KeepErrno::now();
    // SAFETY: The layout leads to where the block came from.
    unsafe {
        match small_size(layout) {
            Some(size) => SIZE_CLASSES[size.ilog2() as usize].give_back(block),
            None => {
                slot_of(block as usize).store(0, Relaxed);
                os::unmap_aligned(block, in_regions(layout));
            }
        }
    }
}

/// A new block with the contents of `block`, which may be from any allocator and stays as it is.
/// Null without memory.
///
/// # Safety
/// As for `GlobalAlloc::realloc`.
pub unsafe fn copy(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
    // SAFETY: The caller vouches for the size, and both blocks hold the bytes that are copied.
    unsafe {
        let new = allocate(Layout::from_size_align_unchecked(new_size, layout.align()));
        if !new.is_null() {
            ptr::copy_nonoverlapping(block, new, layout.size().min(new_size));
        }
        new
    }
}

/// Like `GlobalAlloc::realloc`.
///
/// # Safety
/// As for `GlobalAlloc::realloc`, with a block from [`allocate`].
#[inline(never)]
pub unsafe fn resize(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
    // SAFETY: The caller's promises are passed on.
    unsafe {
        let new = copy(block, layout, new_size);
        if !new.is_null() {
            free(block, layout);
        }
        new
    }
}

fn small_size(layout: Layout) -> Option<usize> {
    let size = layout.size().max(layout.align()).max(SMALLEST_BLOCK);
    (size <= REGION / 2).then(|| size.next_power_of_two())
}

fn in_regions(layout: Layout) -> Layout {
    // A size too large to round up is refused by the system as it is.
    layout.align_to(REGION).unwrap_or(layout).pad_to_align()
}

fn map_regions(layout: Layout, retries: u32) -> *mut u8 {
    let start = os::map_aligned(layout);
    let last_address = start as usize | (REGION - 1);
    if start.is_null()
        || slot_of(last_address).compare_exchange(0, last_address, Relaxed, Relaxed).is_ok()
    {
        return start;
    }
    // Another region has the slot. While this mapping stays, the next one lies elsewhere.
    let other = if retries > 0 { map_regions(layout, retries - 1) } else { ptr::null_mut() };
    // SAFETY: Nothing has used the mapping.
    unsafe { os::unmap_aligned(start, layout) };
    other
}

/// The unused blocks of one size.
struct SizeClass {
    /// The number of the process that holds the lock, or 0.
    lock: AtomicUsize,
    blocks: UnsafeCell<UnusedBlocks>,
}

// SAFETY: The blocks are used only under the lock.
unsafe impl Sync for SizeClass {}

#[derive(Clone, Copy)]
struct UnusedBlocks {
    /// The freed blocks, linked through their first words.
    freed: *mut u8,
    /// The first block that has never been used. The rest of its region is unused too.
    fresh: *mut u8,
}

const NO_BLOCKS: UnusedBlocks = UnusedBlocks { freed: ptr::null_mut(), fresh: ptr::null_mut() };

impl SizeClass {
    const fn new() -> Self {
        Self { lock: AtomicUsize::new(0), blocks: UnsafeCell::new(NO_BLOCKS) }
    }

    fn with<T>(&self, work: impl FnOnce(&mut UnusedBlocks) -> T) -> T {
        let process = fork::process_number();
        let mut holder = self.lock.swap(process, Acquire);
        while holder == process {
            // Sleeping lets a holder of lower priority run, which yielding would not.
            std::thread::sleep(std::time::Duration::from_micros(1));
            holder = self.lock.swap(process, Acquire);
        }
        // SAFETY: The lock is ours.
        let blocks = unsafe { &mut *self.blocks.get() };
        if holder != 0 {
            // A fork lost the holder, perhaps in the middle of a change.
            *blocks = NO_BLOCKS;
        }
        let result = work(blocks);
        self.lock.store(0, Release);
        result
    }

    fn take(&self, size: usize) -> *mut u8 {
        self.with(|blocks| {
            let freed = blocks.freed;
            if !freed.is_null() {
                // SAFETY: `give_back` wrote this word.
                blocks.freed = unsafe { freed.cast::<*mut u8>().read() };
                return freed;
            }
            if (blocks.fresh as usize).is_multiple_of(REGION) {
                blocks.fresh = map_regions(in_regions(Layout::new::<u8>()), 8);
            }
            let fresh = blocks.fresh;
            if !fresh.is_null() {
                blocks.fresh = fresh.wrapping_add(size);
            }
            fresh
        })
    }

    /// # Safety
    /// The block must be of this class, and unused.
    unsafe fn give_back(&self, block: *mut u8) {
        self.with(|blocks| {
            // SAFETY: Every block has room for a word, and is aligned for one.
            unsafe { block.cast::<*mut u8>().write(blocks.freed) };
            blocks.freed = block;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_ours_aligned_zeroed_and_apart() {
        let sizes = [1, 16, 17, 5000, REGION / 2, REGION / 2 + 1, 3 * REGION + 5];
        let layouts = sizes.iter().flat_map(|&size| {
            [1, 64, 4096, 2 * REGION].map(|align| Layout::from_size_align(size, align).unwrap())
        });
        let layouts: Vec<_> = layouts.cycle().take(200).collect();
        // The second round uses the freed blocks again.
        for _ in 0..2 {
            let blocks: Vec<_> = layouts.iter().map(|&layout| (allocate(layout), layout)).collect();
            for &(block, layout) in &blocks {
                assert!(owns(block) && block.addr().is_multiple_of(layout.align()));
                // SAFETY: The block has this size.
                let bytes = unsafe { std::slice::from_raw_parts_mut(block, layout.size()) };
                assert!(bytes == vec![0; layout.size()]);
                bytes.fill(0xff);
            }
            // SAFETY: Each is freed once, with its layout.
            blocks.into_iter().for_each(|(block, layout)| unsafe { free(block, layout) });
        }
    }

    #[test]
    fn a_holder_keeps_its_lock_when_the_work_at_exit_is_given_up() {
        let (class, has_entered) = (SizeClass::new(), AtomicUsize::new(0));
        std::thread::scope(|threads| {
            class.with(|_| {
                crate::Generation::end_current();
                threads.spawn(|| class.with(|_| has_entered.store(1, Relaxed)));
                std::thread::sleep(std::time::Duration::from_millis(50));
                assert_eq!(has_entered.load(Relaxed), 0);
            });
        });
        assert_eq!(has_entered.load(Relaxed), 1);
    }

    #[test]
    fn other_blocks_are_not_ours() {
        assert!(owns(allocate(Layout::new::<u64>())));
        for size in [1, 1000, 10 * REGION] {
            assert!(!owns(vec![0u8; size].as_mut_ptr()));
        }
    }

    #[test]
    fn a_resized_block_keeps_its_bytes() {
        let layout = Layout::new::<[u8; 3]>();
        // SAFETY: The block is used with the size that it has at the time.
        unsafe {
            let block = allocate(layout);
            block.cast::<[u8; 3]>().write(*b"abc");
            assert_eq!(resize(block, layout, REGION).cast::<[u8; 4]>().read(), *b"abc\0");
        }
    }
}
