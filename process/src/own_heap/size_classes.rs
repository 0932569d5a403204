//! The small blocks of our own heap. Each region holds blocks of one size.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::regions::{self, REGION, blocks_in_use};
use crate::{fork, os};

const SMALLEST_STEP: usize = 16;
/// The sizes in each doubling. A block wastes a fifth of its bytes at most.
const STEPS_IN_OCTAVE: usize = 4;
const LARGEST_BLOCK: usize = REGION / 2;
const CLASSES: usize = (LARGEST_BLOCK.ilog2() as usize + 1) * STEPS_IN_OCTAVE;
/// Any layout that takes just one region.
const ONE_REGION: Layout = Layout::new::<u8>();
/// In the place of a count of blocks, marks a region that is about to be unmapped.
const DOOMED: u32 = u32::MAX;

static SIZE_CLASSES: [SizeClass; CLASSES] = [const { SizeClass::new() }; CLASSES];

/// What a new block must hold.
#[derive(Clone, Copy)]
pub enum Contents {
    /// Any bytes.
    Any,
    /// Zeros.
    Zeros,
}

/// The unused blocks of one size.
pub(super) struct SizeClass {
    /// The number of the process that holds the lock, or 0.
    lock: AtomicUsize,
    blocks: UnsafeCell<UnusedBlocks>,
}

// SAFETY: The blocks are used only under the lock.
unsafe impl Sync for SizeClass {}

#[derive(Clone, Copy)]
pub(super) struct UnusedBlocks {
    freed: BlockList,
    /// The first block that has never been used, and the bytes from there to its region's end.
    fresh: *mut u8,
    fresh_bytes: usize,
}

const NO_BLOCKS: UnusedBlocks =
    UnusedBlocks { freed: BlockList::EMPTY, fresh: ptr::null_mut(), fresh_bytes: 0 };

/// Unused blocks, linked through their first words.
#[derive(Clone, Copy)]
struct BlockList(*mut u8);

impl BlockList {
    const EMPTY: Self = Self(ptr::null_mut());

    /// # Safety
    /// The block must be of our heap, and stay unused and mapped until it is popped.
    #[inline(always)]
    unsafe fn push(&mut self, block: *mut u8) {
        // SAFETY: Every block has room for a word, and is aligned for one.
        unsafe { *(block as *mut *mut u8) = self.0 };
        self.0 = block;
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<*mut u8> {
        let block = self.0;
        if block as usize == 0 {
            return None;
        }
        // SAFETY: `push` wrote this word.
        self.0 = unsafe { *(block as *mut *mut u8) };
        Some(block)
    }
}

impl SizeClass {
    pub(super) const fn new() -> Self {
        Self { lock: AtomicUsize::new(0), blocks: UnsafeCell::new(NO_BLOCKS) }
    }

    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        SIZE_CLASSES.iter()
    }

    /// The class of a small layout, and the size of its blocks. That size is a multiple of the
    /// alignment, so all blocks in a region are aligned.
    #[inline(always)]
    pub(super) fn of(layout: Layout) -> Option<(&'static Self, usize)> {
        // The arithmetic is plain, since methods are calls when unoptimised.
        let (size, align) = (layout.size(), layout.align());
        let last_byte = (size - 1) | (align - 1) | (SMALLEST_STEP - 1);
        if last_byte >= LARGEST_BLOCK {
            return None;
        }
        let octave = (usize::BITS - 1 - last_byte.leading_zeros()) as usize;
        let step = (1 << octave) / STEPS_IN_OCTAVE;
        let class = octave * STEPS_IN_OCTAVE + last_byte / step % STEPS_IN_OCTAVE;
        Some((&SIZE_CLASSES[class], (last_byte | (step - 1)) + 1))
    }

    #[inline(always)]
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut UnusedBlocks) -> T) -> T {
        let process = fork::process_number();
        let mut holder = self.lock.swap(process, Acquire);
        while holder == process {
            let _errno = os::KeepErrno::now();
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

    pub(super) fn take(&self, size: usize, contents: Contents) -> *mut u8 {
        let (block, was_used) = self.with(|blocks| {
            let (block, was_used) = match blocks.freed.pop() {
                Some(block) => (block, true),
                None => (blocks.take_fresh(size), false),
            };
            if block as usize != 0 {
                let in_use = blocks_in_use(block);
                in_use.store(in_use.load(Relaxed) + 1, Relaxed);
            }
            (block, was_used)
        });
        if let (Contents::Zeros, true) = (contents, was_used) {
            // SAFETY: The block has this size.
            unsafe { block.write_bytes(0, size) };
        }
        block
    }

    /// # Safety
    /// The block must be of this class, and unused.
    pub(super) unsafe fn give_back(&self, block: *mut u8) {
        self.with(|blocks| {
            // SAFETY: The caller vouches for the block.
            unsafe { blocks.freed.push(block) };
            let in_use = blocks_in_use(block);
            in_use.store(in_use.load(Relaxed) - 1, Relaxed);
        });
    }

    /// Unmaps the regions without any block in use.
    pub(super) fn trim(&self) {
        let region_of = |block: *mut u8| block.map_addr(|address| address & !(REGION - 1));
        // One block of each region that is to go.
        let mut doomed = BlockList::EMPTY;
        self.with(|blocks| {
            let mut freed = std::mem::replace(&mut blocks.freed, BlockList::EMPTY);
            while let Some(block) = freed.pop() {
                let list = match blocks_in_use(block).load(Relaxed) {
                    DOOMED => continue,
                    0 => {
                        blocks_in_use(block).store(DOOMED, Relaxed);
                        if region_of(blocks.fresh) == region_of(block) {
                            blocks.fresh_bytes = 0;
                        }
                        &mut doomed
                    }
                    _ => &mut blocks.freed,
                };
                // SAFETY: The block is unused, and no region is unmapped before the loop below.
                unsafe { list.push(block) };
            }
        });
        while let Some(block) = doomed.pop() {
            // SAFETY: No block of the region is in use, and no list leads to one.
            unsafe { regions::unmap(region_of(block), ONE_REGION) };
        }
    }
}

impl UnusedBlocks {
    /// A block that has never been used, and so holds zeros. Null without memory.
    fn take_fresh(&mut self, size: usize) -> *mut u8 {
        if self.fresh_bytes < size {
            self.fresh = regions::map(ONE_REGION);
            self.fresh_bytes = if self.fresh.is_null() { size } else { REGION };
        }
        let block = self.fresh;
        (self.fresh, self.fresh_bytes) = (block.wrapping_add(size), self.fresh_bytes - size);
        block
    }
}
