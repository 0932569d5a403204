//! Address space that our heap keeps for when `ulimit -v` leaves it none. Runs in the allocator hook.
//!
//! A report looks for room before it begins, but the host may use that up at any time, and a failed
//! allocation would abort the program. The reserve has no pages, so it takes no memory.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::os;
use crate::room::Need;

/// The reserve is given back in pieces of this size.
const PIECE: usize = 256 << 10;
/// As much as a report takes while the program runs.
const FULL_PIECES: usize = 128;
/// No page is smaller, so the reserve's address has these bits free.
const COUNT_MASK: usize = 4095;

/// The reserve's address, plus the number of pieces that are left of it.
static RESERVE: AtomicUsize = AtomicUsize::new(0);

/// Fills the reserve, if the host has plenty of address space left.
pub(super) fn refill() {
    const BYTES: usize = FULL_PIECES * PIECE;
    if RESERVE.load(Relaxed) & COUNT_MASK < FULL_PIECES
        && (Need { memory: BYTES as u64, mapped_files: 0 }).check_address_space().is_ok()
        && let Some(start) = os::reserve(BYTES)
    {
        let old = RESERVE.swap(start | FULL_PIECES, Relaxed);
        // SAFETY: The swap has taken what was left of the old reserve.
        unsafe { os::unreserve(old & !COUNT_MASK, (old & COUNT_MASK) * PIECE) };
    }
}

/// Gives the system back this many bytes of the reserve, in whole pieces. Says false if it has too few.
pub(super) fn release(bytes: usize) -> bool {
    let pieces = bytes.div_ceil(PIECE);
    let shorten = |reserve: usize| (reserve & COUNT_MASK >= pieces).then(|| reserve - pieces);
    let Ok(old) = RESERVE.fetch_update(Relaxed, Relaxed, shorten) else { return false };
    let kept_bytes = ((old & COUNT_MASK) - pieces) * PIECE;
    // SAFETY: The update has taken the end of the reserve.
    unsafe { os::unreserve((old & !COUNT_MASK) + kept_bytes, pieces * PIECE) };
    true
}
