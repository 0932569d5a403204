//! The aligned mappings of our own heap, and the table that tells them from all other memory.
//!
//! Regions are asked for far below the addresses that Linux gives out by itself. So their bounds
//! tell nearly every block of the host's from ours. Any other place is only slower.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use super::reserve;
use crate::inline::InlineAtomic;
use crate::os;

pub(super) const REGION: usize = 256 << 10;
const SLOTS: usize = 1 << 14;
/// The addresses that are asked for, one after another.
const WINDOW: Range<u64> = 1 << 40..1 << 44;

/// The last address of each region in which blocks of ours start, or 0.
static LAST_ADDRESSES: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];
/// For each such region, the regions in its mapping.
static LENGTHS: [AtomicU32; SLOTS] = [const { AtomicU32::new(0) }; SLOTS];
/// The lowest and the highest address at which a block of ours may start. A thread that learns of a
/// block from another also sees that thread's changes, so relaxed loads are enough.
static BOUNDS: Range<AtomicUsize> = AtomicUsize::new(usize::MAX)..AtomicUsize::new(0);
/// The bytes of the window that have been asked for.
static ASKED: AtomicU64 = AtomicU64::new(0);
static MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);
static MOST_MAPPED_BYTES: AtomicU64 = AtomicU64::new(0);

/// The index of an address's region in tables of [`SLOTS`] entries.
#[inline(always)]
fn slot_of(address: usize) -> usize {
    address / REGION % SLOTS
}

/// How many of a region's small blocks are in use. Change it only under the lock of their class.
pub(super) fn blocks_in_use(block: *mut u8) -> &'static AtomicU32 {
    static IN_USE: [AtomicU32; SLOTS] = [const { AtomicU32::new(0) }; SLOTS];
    &IN_USE[slot_of(block as usize)]
}

/// Whether a block came from our heap.
#[inline(always)]
pub fn owns(block: *mut u8) -> bool {
    let address = block as usize;
    address < BOUNDS.end.load_inline(Relaxed)
        && address >= BOUNDS.start.load_inline(Relaxed)
        && LAST_ADDRESSES[slot_of(address)].load_inline(Relaxed) == address | (REGION - 1)
}

/// The addresses of all our mappings, with neighbours joined.
pub fn mappings() -> Vec<Range<usize>> {
    let mut all: Vec<Range<usize>> = Vec::new();
    for (last_address, length) in LAST_ADDRESSES.iter().zip(&LENGTHS) {
        let last_address @ 1.. = last_address.load_inline(Relaxed) else { continue };
        let start = last_address - (REGION - 1);
        let end = start.saturating_add(length.load(Relaxed) as usize * REGION);
        match all.last_mut() {
            Some(previous) if previous.end == start => previous.end = end,
            _ => all.push(start..end),
        }
    }
    all
}

/// The bytes that our heap has mapped. Not all of them are resident.
pub fn mapped_bytes() -> u64 {
    MAPPED_BYTES.load(Relaxed)
}

/// How much larger our heap has been than it is now.
pub fn bytes_given_back() -> u64 {
    MOST_MAPPED_BYTES.load(Relaxed).saturating_sub(mapped_bytes())
}

fn in_regions(layout: Layout) -> Layout {
    // A size too large to round up is refused by the system as it is.
    layout.align_to(REGION).unwrap_or(layout).pad_to_align()
}

/// The bytes that [`map`] maps for a layout.
pub(super) fn bytes_for(layout: Layout) -> usize {
    in_regions(layout).size()
}

/// The next place in the window whose slot is free; 0 if there is none.
fn next_place(bytes: usize) -> usize {
    // Our places are as hard to guess as this static's.
    let random = (&raw const ASKED).addr() as u64 / 4096 % (1 << 20) * REGION as u64;
    let mut places = (0..SLOTS).map_while(|_| {
        let offset = ASKED.fetch_add(bytes as u64, Relaxed).wrapping_add(random);
        usize::try_from(WINDOW.start + offset % (WINDOW.end - WINDOW.start)).ok()
    });
    places.find(|&place| LAST_ADDRESSES[slot_of(place)].load(Relaxed) == 0).unwrap_or(0)
}

/// Maps zeros for a layout, in whole regions. Null without memory.
pub(super) fn map(layout: Layout) -> *mut u8 {
    let _errno = os::KeepErrno::now();
    let layout = in_regions(layout);
    loop {
        let start = map_with_retries(layout, 8);
        // The host may take what is released before we do.
        if !start.is_null() || !reserve::release(layout.size()) {
            return start;
        }
    }
}

fn map_with_retries(layout: Layout, retries: u32) -> *mut u8 {
    let start = os::map_aligned(layout, next_place(layout.size()));
    if start.is_null() {
        return start;
    }
    let (slot, last_address) = (slot_of(start as usize), start as usize | (REGION - 1));
    if LAST_ADDRESSES[slot].compare_exchange(0, last_address, Relaxed, Relaxed).is_ok() {
        LENGTHS[slot].store((layout.size() / REGION) as u32, Relaxed);
        blocks_in_use(start).store(0, Relaxed);
        BOUNDS.start.fetch_min(start as usize, Relaxed);
        BOUNDS.end.fetch_max(last_address, Relaxed);
        let bytes = layout.size() as u64;
        MOST_MAPPED_BYTES.fetch_max(MAPPED_BYTES.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        return start;
    }
    // Another region has the slot. While this mapping stays, the next one lies elsewhere.
    let other = if retries > 0 { map_with_retries(layout, retries - 1) } else { ptr::null_mut() };
    // SAFETY: Nothing has used the mapping.
    unsafe { os::unmap_aligned(start, layout) };
    other
}

/// # Safety
/// `start` must have come from [`map`] with this layout, and be unused.
pub(super) unsafe fn unmap(start: *mut u8, layout: Layout) {
    let _errno = os::KeepErrno::now();
    LAST_ADDRESSES[slot_of(start as usize)].store(0, Relaxed);
    MAPPED_BYTES.fetch_sub(bytes_for(layout) as u64, Relaxed);
    // SAFETY: The caller vouches for the mapping.
    unsafe { os::unmap_aligned(start, in_regions(layout)) };
}
