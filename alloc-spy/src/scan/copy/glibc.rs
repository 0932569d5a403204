//! Tells the chunks of glibc's heaps that are in use from the free ones, which are full of stale pointers.
//!
//! Chunks lie end to end. The second word of each has its size, and in the lowest bit whether the chunk
//! before is in use. Memory counts as such a heap only if that chain leads just to its end.

use std::ops::Range;

use stackspy_process::os::mappings::{ARENA_ALIGNMENT, Mapping, MappingKind};

use super::memory::{Memory, WORD, word};
use crate::live::BlockTable;

const HEAD: usize = 2 * WORD;
const PREVIOUS_IS_IN_USE: usize = 1;
/// The first chunk follows the heap's head and perhaps the arena, which differ from release to release.
const LARGEST_PREFIX: usize = 4096;

/// Passes the contents of each chunk in use to `visit`, and says whether the chain has led to `end`.
fn walk(mut chunk: usize, end: usize, visit: &mut impl FnMut(Range<usize>)) -> bool {
    if chunk + HEAD > end || word(chunk + WORD) & PREVIOUS_IS_IN_USE == 0 {
        return false;
    }
    loop {
        let size = word(chunk + WORD) & !7;
        // The last chunk is free. In a heap that is full, it is a mark without a size.
        if size == end - chunk || (size == 0 && end - chunk <= 2 * HEAD) {
            return true;
        }
        if size == 0 || !size.is_multiple_of(HEAD) || size > end - chunk - HEAD {
            return false;
        }
        if word(chunk + size + WORD) & PREVIOUS_IS_IN_USE != 0 {
            visit(chunk + HEAD..chunk + size + WORD);
        }
        chunk += size;
    }
}

/// If a mapping is a heap of glibc's, visits all of it that may be in use. Says whether it is one.
pub(super) fn visit_chunks_in_use(mapping: &Mapping, mut visit: impl FnMut(Range<usize>)) -> bool {
    let end = match mapping.kind {
        MappingKind::Heap => mapping.end,
        MappingKind::Anonymous if mapping.start.is_multiple_of(ARENA_ALIGNMENT) => {
            mapping.start.saturating_add(word(mapping.start + 2 * WORD))
        }
        _ => return false,
    };
    let mut starts = (mapping.start..mapping.start + LARGEST_PREFIX).step_by(HEAD);
    let is_plausible = end <= mapping.end && end.is_multiple_of(HEAD);
    let Some(first) = starts.find(|&first| is_plausible && walk(first, end, &mut |_| {})) else {
        return false;
    };
    walk(first, end, &mut visit);
    // The prefix of an arena's heap has only the allocator's own pointers.
    if mapping.kind == MappingKind::Heap {
        visit(mapping.start..first);
    }
    // The kernel may have joined another mapping to a heap that is full.
    visit(end.max(mapping.start + ARENA_ALIGNMENT).min(mapping.end)..mapping.end);
    true
}

/// Whether a chunk waits in one of the lists of small free chunks, where it still seems to be in use.
/// Its first word then leads to the next, mixed with its own address.
pub(super) fn is_in_free_list(chunk: Range<usize>, memory: &Memory, table: &BlockTable) -> bool {
    let leads_on = || {
        let next = word(chunk.start) ^ chunk.start >> 12;
        next == 0 || (next.is_multiple_of(HEAD) && memory.is_readable(next))
    };
    !chunk.is_empty() && table.was_freed(chunk.start) && leads_on()
}
