//! One thread's view of the scopes that it records for. Runs in the allocator hook.

mod counting;
mod scopes;

use std::sync::Arc;

use stackspy_process::inline::Cell;
use stackspy_process::single_writer::Counter;
use stackspy_stacks::guest::ReadStack;
use stackspy_stacks::labels::LabelId;
use stackspy_stacks::unwind::Capturer;

pub(super) use self::counting::note_resize_of;
use super::binding::Binding;
use super::drawing::ThreadDraws;
use super::labelling::Labelling;
use crate::live::HeapWriter;
use crate::sampling::SampleGaps;

/// One block that is about to be handed back.
#[derive(Clone, Copy)]
pub(crate) struct Free {
    pub(crate) address: usize,
    pub(crate) size: usize,
    /// Whether the free is among the thread's recorded calls. It leaves the live heaps anyway.
    pub(crate) is_counted: bool,
}

/// What a thread must do with a free.
#[derive(Clone, Copy)]
pub(crate) enum Frees {
    /// Add one to this counter, which lives until the thread's bindings change.
    Count(*const Counter),
    /// Tell the recorder if the block may be a sampled one.
    IfSampled,
    Record,
}

/// One thread's bindings, capturer and live heaps. It is aligned, so that no block of another
/// thread shares its cache lines.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Recorder {
    capturer: Capturer,
    /// The scopes that the thread records for, outermost first.
    bindings: Vec<Binding>,
    /// The bindings from this index on see allocations.
    first_active: usize,
    /// Whether there is just one binding, which sees every allocation with its stack.
    is_simple: bool,
    /// Whether contexts get memos: the one binding's live heap, if any, is the only one too.
    uses_memos: bool,
    /// Whether stacks are captured whole because some scope wants its first ones so.
    captures_first_stacks: bool,
    /// Version of the only binding's row addresses. A `Memo` caches a raw pointer to a row, which
    /// is valid only while its stamp equals this one. Increment it in the call of the hook that moves
    /// rows. If a panic cuts that call short, `DistrustRows` does.
    stamp: u64,
    draws: ThreadDraws,
    labels: Labelling,
    /// Whether the bindings are placed for a thread with a deferred runtime.
    is_deferred: bool,
    /// The most guest frames that an active binding needs.
    guest_frames: usize,
    /// Room for the frames of deferred runtimes, once the thread has had one.
    read_stack: Option<ReadStack>,
    /// All live heaps of the process, since any thread may free their blocks.
    heaps: Vec<HeapWriter>,
    /// The thread's latest block, as long as the skip is still what was granted.
    latest_block: usize,
    granted_skip: usize,
    gaps: SampleGaps,
    thread_name: Option<Arc<str>>,
}

impl Recorder {
    /// # Safety
    /// Until the next move, only this thread's hook may use the recorder.
    pub(crate) unsafe fn move_to_this_thread(&mut self) {
        // SAFETY: The caller vouches for the thread, and the hook captures from its own frame.
        unsafe { self.capturer.move_to_this_thread() };
        (self.latest_block, self.stamp) = (0, self.stamp + 1);
        self.thread_name = None;
    }

    /// The stamp of a memo, which holds only under the labels that it was made under.
    #[inline(always)]
    pub(super) fn stamp_for(&self, labels: LabelId) -> u64 {
        self.stamp | (labels.0 as u64) << 48
    }

    pub(super) fn forget_memos(&mut self) {
        self.stamp += 1;
    }

    /// Counts a free if the thread has one scope and one live heap, and that needs no lock. Says whether
    /// it did. It cannot panic.
    #[inline(always)]
    pub(crate) fn free_quickly(&self, free: Free, skip: &Cell<usize>) -> bool {
        if let ([only], [heap]) = (self.bindings.as_slice(), self.heaps.as_slice())
            && heap.free_quickly(free.address, free.size, self.is_latest(free.address, skip))
        {
            only.ledger().frees.0[0].add(free.is_counted as u64);
            return true;
        }
        false
    }

    #[inline(always)]
    pub(crate) fn freeing(&mut self, free: Free, skip: &Cell<usize>) {
        // The loops are plain, since iterators are calls when unoptimised.
        let (bindings, mut at) = (self.bindings.as_slice(), self.first_active);
        while free.is_counted && at < bindings.len() {
            let is_nested = at + 1 < bindings.len();
            bindings[at].ledger().frees.0[is_nested as usize].add(1);
            at += 1;
        }
        let is_temporary = self.is_latest(free.address, skip);
        let (heaps, mut at) = (self.heaps.as_mut_slice(), 0);
        while at < heaps.len() {
            heaps[at].free(free.address, free.size, is_temporary);
            at += 1;
        }
    }

    /// Whether the thread has allocated nothing since this block.
    #[inline(always)]
    fn is_latest(&self, address: usize, skip: &Cell<usize>) -> bool {
        // Both sides are worked out, since a branch on the first would often be mispredicted.
        (address == self.latest_block) & (skip.get() == self.granted_skip)
    }

    stackspy_process::if_malloc_can_be_tracked!({
        #[inline(always)]
        pub(super) fn has_live_heap(&self) -> bool {
            !self.heaps.is_empty()
        }

        /// Keeps the size of a block whose free will not tell it.
        #[inline(always)]
        pub(super) fn keep_size(&self, address: usize, size: usize) {
            for writer in &self.heaps {
                writer.heap().keep_size(address, size);
            }
        }

        /// The size that the live heaps have kept for a block, if any has.
        #[inline(always)]
        pub(super) fn take_size(&self, address: usize) -> Option<usize> {
            let mut size = None;
            for writer in &self.heaps {
                size = writer.heap().take_size(address).or(size);
            }
            size
        }
    });

    pub(crate) fn begin_resize(&mut self, address: usize, size: usize) {
        self.heaps.iter_mut().for_each(|heap| heap.begin_resize(address, size));
    }

    pub(crate) fn undo_resize(&mut self, address: usize, size: usize) {
        self.heaps.iter_mut().for_each(|heap| heap.undo_resize(address, size));
    }

    /// Takes the bytes that passed unseen off the countdowns. [`grant_skip`](Self::grant_skip)
    /// must follow.
    pub(crate) fn count_skipped(&mut self, skip_left: usize) {
        let skipped = self.granted_skip.saturating_sub(skip_left);
        if skipped > 0 {
            self.latest_block = 0;
        }
        for binding in &mut self.bindings[self.first_active..] {
            binding.countdown = binding.countdown.saturating_sub(skipped);
        }
    }

    /// The bytes that may pass unseen: none while any scope is exact.
    pub(crate) fn grant_skip(&mut self) -> usize {
        let countdowns = self.bindings[self.first_active..].iter().map(|b| b.countdown);
        self.granted_skip = countdowns.min().unwrap_or(usize::MAX);
        self.granted_skip
    }

    pub(crate) fn frees(&self) -> Frees {
        let counts_frees = |Binding { scope, .. }: &Binding| {
            scope.sample_every.is_none() && !scope.settings.is_stackless
        };
        match &self.bindings[self.first_active..] {
            [only] if counts_frees(only) && self.heaps.is_empty() => {
                Frees::Count(&only.ledger().frees.0[0])
            }
            active if active.iter().any(counts_frees) => Frees::Record,
            _ if self.heaps.iter().all(|writer| writer.heap().is_sampled()) => Frees::IfSampled,
            _ => Frees::Record,
        }
    }
}
