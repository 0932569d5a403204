//! Runs a budget's closure so that a scan can tell what it has lost.
//!
//! The scan reads the stack from the check's own frame outward. The closure runs below that, so what it
//! leaves in its dead frames holds nothing, and all that it hands back lies in memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;

use stackspy_process::gate;

use crate::scan::stack_pointer;
use crate::scope::ScopeSettings;
use crate::{AllocReport, AllocSpy, NotInstalled};

/// Holds all memory that the C library has free for this thread, so that the closure's blocks get addresses
/// that have never been used. To any others, there may be stale pointers.
#[derive(Default)]
struct UsedMemory(Vec<(*mut u8, Layout)>);

impl UsedMemory {
    /// The size of the first pieces. glibc would give a block of twice this size a mapping of its own.
    const LARGE: usize = 64 << 10;
    const MOST_LARGE: usize = 4096;
    const MOST_BLOCKS: usize = 100_000;

    fn hold() -> Self {
        let (_own_work, mut held) = (gate::own_work(), Self::default());
        if cfg!(target_env = "gnu") {
            held.take_all_of_glibc();
        } else if cfg!(target_env = "musl") {
            held.take_all_of_musl();
        }
        held
    }

    /// musl makes groups of small slots inside larger slots, so the large sizes come first. A size is
    /// done once it has given as many fresh blocks in a row as a group can have.
    fn take_all_of_musl(&mut self) -> Option<()> {
        let smaller =
            |&size: &usize| size.checked_sub((size / 10).max(8)).filter(|&size| size >= 8);
        for size in std::iter::successors(Some(Self::LARGE), smaller) {
            let (mut fresh_in_row, enough) = (0, (Self::LARGE / size).clamp(4, 32));
            while fresh_in_row < enough {
                let block = self.take(size)?;
                // SAFETY: The block has this size.
                fresh_in_row =
                    if unsafe { is_fresh(block, size.min(256)) } { fresh_in_row + 1 } else { 0 };
            }
        }
        Some(())
    }

    fn take_all_of_glibc(&mut self) -> Option<()> {
        // SAFETY: Each block has this size.
        let is_fresh = |&block: &*mut u8| unsafe { is_fresh(block, Self::LARGE) };
        let first_fresh =
            (0..Self::MOST_LARGE).map_while(|_| self.take(Self::LARGE)).find(is_fresh)?;
        let mut bytes = 0;
        // Each size takes what is left for it, until its block comes from the end of the arena.
        for size in [16 << 10, 4 << 10].into_iter().chain((24..=1032).rev().step_by(16)) {
            while self.take(size)?.addr().wrapping_sub(first_fresh.addr()) > 4 * Self::LARGE {
                bytes += size;
                if bytes > Self::MOST_LARGE * Self::LARGE {
                    return None;
                }
            }
        }
        Some(())
    }

    fn take(&mut self, size: usize) -> Option<*mut u8> {
        let layout =
            Layout::from_size_align(size, 8).ok().filter(|_| self.0.len() < Self::MOST_BLOCKS)?;
        // SAFETY: The size is not 0.
        let block =
            Some(black_box(unsafe { System.alloc(layout) })).filter(|block| !block.is_null())?;
        self.0.push((block, layout));
        Some(block)
    }
}

/// Whether a block seems never to have been written to, by one word in eight.
///
/// # Safety
/// The block must be aligned to a word, and have this many bytes.
unsafe fn is_fresh(block: *mut u8, bytes: usize) -> bool {
    // glibc may have left a link in the first word.
    let first = usize::from(bytes >= 16);
    // SAFETY: The word lies in the block. It may never have been written, so the read is volatile.
    (first..bytes / 8)
        .step_by(8)
        .all(|at| unsafe { block.cast::<u64>().add(at).read_volatile() == 0 })
}

impl Drop for UsedMemory {
    fn drop(&mut self) {
        let _own_work = gate::own_work();
        for (block, layout) in std::mem::take(&mut self.0) {
            // SAFETY: Each block came from this allocator, with its layout.
            unsafe { System.dealloc(block, layout) };
        }
    }
}

/// Runs `work` in a scope, scans the heap, and returns the result if `judge` accepts the report.
#[inline(never)]
pub(super) fn run<T, E>(
    settings: impl FnOnce() -> ScopeSettings,
    work: impl FnOnce() -> T,
    judge: impl FnOnce(AllocReport) -> Result<(), E>,
) -> Result<Result<T, E>, NotInstalled> {
    let mut result = None;
    let verdict =
        run_below(stack_pointer(), settings, || *black_box(&mut result) = Some(work()), judge)?;
    Ok(verdict.map(|()| result.expect("the work has run")))
}

#[inline(never)]
fn run_below<E>(
    address: usize,
    settings: impl FnOnce() -> ScopeSettings,
    work: impl FnOnce(),
    judge: impl FnOnce(AllocReport) -> Result<(), E>,
) -> Result<Result<(), E>, NotInstalled> {
    let (_used, spy) = AllocSpy::around(settings, || (UsedMemory::hold(), work()))?;
    Ok(judge(spy.into_report_above(address)))
}
