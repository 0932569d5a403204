//! Keeps pointers that the program has given up from misleading a scan. Runs in the allocator hook.
//!
//! A new block may hold what an earlier one has left, so it is cleared. Free memory may too. A scan can
//! tell glibc's free chunks, and for any other allocator no pointer is left behind in them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use stackspy_process::spare_stack::{StackBytes, has_stack};

const WORD: usize = size_of::<usize>();
/// A larger block is mostly fresh from the kernel, and reading it would take long.
const LARGEST_CLEARED: usize = 256 << 10;

/// The open scopes whose heap is scanned.
pub(crate) static SCANNED_HEAPS: AtomicUsize = AtomicUsize::new(0);
/// The blocks whose pointers are hidden just now.
pub(crate) static HIDDEN_BLOCKS: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub(crate) fn is_any_heap_scanned() -> bool {
    stackspy_process::inline::InlineAtomic::load_inline(&SCANNED_HEAPS, Relaxed) != 0
}

/// Replaces each aligned word of a block. A word that stays is not written, so no page is touched anew.
///
/// # Safety
/// The block must be the caller's alone.
#[inline(always)]
unsafe fn rewrite(address: usize, size: usize, new_word: impl Fn(usize) -> usize) {
    let mut slot = address.next_multiple_of(WORD);
    while slot + WORD <= address + size {
        let place = std::ptr::with_exposed_provenance_mut::<usize>(slot);
        // SAFETY: The word lies in the block. It may never have been written, so the read is volatile.
        unsafe {
            let old = place.read_volatile();
            if new_word(old) != old {
                place.write_volatile(new_word(old));
            }
        }
        slot += WORD;
    }
}

/// Clears a block that has just been allocated.
///
/// # Safety
/// The program must not have got the block yet.
pub(super) unsafe fn clear_new(address: usize, size: usize) {
    // SAFETY: The caller vouches for the block, whose contents are zeros or mean nothing.
    unsafe { rewrite(address, size.min(LARGEST_CLEARED), |_| 0) };
}

/// Clears a block that is about to be freed.
///
/// # Safety
/// The program must have given the block up.
#[cold]
pub(crate) unsafe fn clear_old(address: usize, size: usize) {
    // SAFETY: The caller vouches for the block.
    unsafe { rewrite(address, size, |_| 0) };
}

/// Clears the stack below the caller, if some heap is scanned. Otherwise the frames of ours that lead to a
/// scan would have what the program's ended calls have left there.
#[inline(always)]
pub(crate) fn clear_dead_frames() {
    #[inline(never)]
    fn clear() {
        std::hint::black_box(&mut [0u8; 32 << 10]);
    }
    if is_any_heap_scanned() && has_stack(StackBytes::HOOK) {
        clear();
    }
}

/// Swaps each word that may be a pointer with one that cannot be. Doing so twice changes nothing.
fn toggled(word: usize) -> usize {
    const MASK: usize = 0xa5a5_7ff0_0000_0000_u64 as usize;
    let is_pointer = |word: usize| (1 << 16..1 << 48).contains(&(word as u64));
    if is_pointer(word) || is_pointer(word ^ MASK) { word ^ MASK } else { word }
}

/// Runs `resize` with the block's pointers hidden, so that a move leaves none at the old address.
///
/// # Safety
/// The block must be the caller's alone, and `resize` must act as `realloc` does.
#[cold]
pub(crate) unsafe fn resize_hidden(
    old: *mut u8,
    old_size: usize,
    new_size: usize,
    resize: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let kept = old_size.min(new_size);
    if !old.addr().is_multiple_of(WORD) || kept < WORD {
        return resize();
    }
    HIDDEN_BLOCKS.fetch_add(1, SeqCst);
    // SAFETY: The caller vouches for the old block. The kept bytes are then in the new one, or still in
    // the old one if the resize has failed.
    let new = unsafe {
        rewrite(old.expose_provenance(), kept, toggled);
        let new = resize();
        let words = if new.is_null() { old } else { new }.cast::<usize>();
        for at in 0..kept / WORD {
            let word = words.add(at).read_unaligned();
            if toggled(word) != word {
                words.add(at).write_unaligned(toggled(word));
            }
        }
        new
    };
    HIDDEN_BLOCKS.fetch_sub(1, SeqCst);
    new
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resize_keeps_every_word_and_leaves_no_pointer_behind() {
        let mut random = fastrand::Rng::with_seed(5);
        let contents =
            Vec::from_iter((0..4000).map(|_| random.usize(..) >> random.u32(..usize::BITS)));
        let (mut old, mut new) = (contents.clone(), vec![0; 4001]);
        let (from, to) = (old.as_mut_ptr().cast::<u8>(), new.as_mut_ptr().cast::<u8>());
        let bytes = size_of_val(&contents[..]);
        // SAFETY: Both vectors hold that many bytes.
        unsafe {
            resize_hidden(from, bytes, bytes + WORD, || {
                to.copy_from(from, bytes);
                to
            })
        };
        assert_eq!(new[..4000], contents);
        assert!(contents.iter().zip(&old).all(|(was, left)| was != left || toggled(*was) == *was));
        assert_ne!(toggled(from.addr()), from.addr());
    }
}
