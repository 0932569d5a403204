//! One thread's view of the scopes that it records for. Runs in the allocator hook.

mod scopes;

use std::sync::Arc;

use stackspy_process::inline::Cell;
use stackspy_process::os::KeepErrno;
use stackspy_process::single_writer::Counter;
use stackspy_stacks::Fingerprint;
use stackspy_stacks::guest::{self, Occasion, ReadStack};
use stackspy_stacks::labels::{self, LabelId};
use stackspy_stacks::unwind::{Capturer, Memo, Registers};

use super::binding::{Allocation, Binding};
use super::drawing::ThreadDraws;
use super::labelling::Labelling;
use crate::live::HeapWriter;
use crate::sampling::{SampleGaps, Weight};
use crate::scope::draws::ScopeDraws;
use crate::scope::ledger::{AllocationKind, LedgerRow};

thread_local! {
    /// The address with its bits inverted, or a scan would take this for the holder of a block.
    static RESIZED_FROM: Cell<usize> = const { Cell::new(0) };
}

/// Keeps the old address of the block that is being resized, for a guest's stack reader.
#[inline(always)]
pub(super) fn note_resize_of(address: usize) {
    RESIZED_FROM.with(|from| from.set(!address));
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
    /// Whether stacks are captured whole because some scope wants its first ones so.
    captures_first_stacks: bool,
    /// Version of the only binding's row addresses. A `Memo` caches a raw pointer to a row, which
    /// is valid only while its stamp equals this one. Increment it in the call of the hook that moves
    /// rows. If a panic cuts that call short, `DistrustRows` does.
    stamp: u64,
    draws: ThreadDraws,
    labels: Labelling,
    ledger_capacity: usize,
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

    #[inline(never)]
    fn relabel(&mut self, size: usize) {
        // A sampled allocation also stands for those that were skipped before it.
        let skipped = if self.granted_skip == usize::MAX { 0 } else { self.granted_skip };
        if self.labels.update(size.max(skipped) as u64) {
            self.bindings.iter_mut().for_each(|binding| binding.label(self.labels.counted));
        }
    }

    /// Counts an allocation whose row is known from the shape of its stack. Says whether it was.
    #[inline(always)]
    pub(crate) fn count_known(&mut self, registers: &Registers, size: usize) -> bool {
        let stamp = self.stamp_for(labels::current_id());
        let Some(known) = self.capturer.recognise(registers, stamp) else { return false };
        // SAFETY: The stamp changes when the ledger's rows move, and when it is given up.
        let row = unsafe { &*(known.memo() as *const LedgerRow) };
        if self.draws.may_draw(row.count(), size) {
            return false;
        }
        known.accept();
        self.draws.advance();
        row.add(Weight { count: 1, bytes: size as u64 });
        true
    }

    #[inline(always)]
    pub(crate) fn allocated(
        &mut self,
        registers: &Registers,
        allocation: Allocation,
        skip: &Cell<usize>,
    ) {
        if self.labels.settled.0 != labels::current_id().0 {
            self.relabel(allocation.size);
        }
        if !self.is_simple {
            return self.allocated_for_all(registers, allocation, skip);
        }
        if self.is_deferred || guest::is_deferred() {
            return self.allocated_in_runtime(registers, allocation, skip);
        }
        self.latest_block = allocation.address;
        let stack = self.capturer.capture(registers);
        let [only] = self.bindings.as_mut_slice() else { return };
        let Some(row) = only.known_row(stack, allocation) else {
            return self.allocated_new_or_drawn(registers, stack, allocation);
        };
        if self.draws.is_on {
            if self.draws.may_draw(only.ledger().row(row).count(), allocation.size) {
                return self.allocated_new_or_drawn(registers, stack, allocation);
            }
            self.draws.advance();
        }
        let heaps = self.heaps.as_mut_slice();
        only.count_in(row, allocation, Weight { count: 1, bytes: allocation.size as u64 }, heaps);
        // A live heap needs more than the row, and must know of the thread's latest block.
        if heaps.is_empty() {
            let value = only.ledger().row(row) as *const LedgerRow as usize;
            self.capturer.remember(Memo { stamp: self.stamp_for(self.labels.settled), value });
        }
    }

    /// Records for the only binding, if the stack has no row yet or may be drawn.
    #[cold]
    #[inline(never)]
    fn allocated_new_or_drawn(
        &mut self,
        registers: &Registers,
        stack: Fingerprint,
        allocation: Allocation,
    ) {
        let _errno = KeepErrno::now();
        let Self { bindings, capturer, heaps, draws, .. } = self;
        let [only] = bindings.as_mut_slice() else { return };
        let mut row = only.row(stack, Some(capturer), allocation);
        if draws.is_on {
            row = draws.draw(only, row, allocation, (capturer, registers)).unwrap_or(row);
            draws.advance();
            draws.follow(std::slice::from_ref(only));
        }
        only.count_in(row, allocation, Weight { count: 1, bytes: allocation.size as u64 }, heaps);
        let capacity = only.ledger().capacity();
        if capacity != self.ledger_capacity {
            (self.stamp, self.ledger_capacity) = (self.stamp + 1, capacity);
        }
    }

    /// Records for the only binding, inside a deferred runtime. This is quick if a running runtime
    /// tells its stack at once.
    #[inline(never)]
    fn allocated_in_runtime(
        &mut self,
        registers: &Registers,
        allocation: Allocation,
        skip: &Cell<usize>,
    ) {
        if self.is_deferred
            && let ([only], Some(read)) = (self.bindings.as_mut_slice(), &mut self.read_stack)
            && read_guests(read, allocation, self.guest_frames)
            && read.has_frames()
        {
            self.latest_block = allocation.address;
            let stack = self.capturer.capture_inside_runtime(registers);
            let weight = Weight { count: 1, bytes: allocation.size as u64 };
            only.count_read((stack, &mut self.capturer, read), allocation, weight, &mut self.heaps);
        } else {
            self.allocated_for_all(registers, allocation, skip);
        }
    }

    #[inline(never)]
    fn allocated_for_all(
        &mut self,
        registers: &Registers,
        allocation: Allocation,
        skip: &Cell<usize>,
    ) {
        let was_skipping = self.granted_skip != 0;
        if was_skipping {
            self.count_skipped(skip.get());
        }
        if guest::is_deferred() != self.is_deferred {
            let _errno = KeepErrno::now();
            self.bindings_changed();
        }
        self.latest_block = allocation.address;
        let Self { capturer, heaps, draws, .. } = self;
        let mut read_stack = self.read_stack.as_mut().filter(|_| self.is_deferred);
        let (mut captured, mut is_read, mut has_drawn) = (None, false, false);
        for binding in &mut self.bindings[self.first_active..] {
            let Some(weight) = binding.weigh(allocation.size, &mut self.gaps) else { continue };
            if binding.scope.settings.is_stackless {
                binding.count((Fingerprint::NONE, None), allocation, weight, heaps);
                continue;
            }
            let stack = *captured.get_or_insert_with(|| {
                let read = |stack: &mut &mut _| read_guests(stack, allocation, self.guest_frames);
                is_read = read_stack.as_mut().is_some_and(read);
                capturer.capture(registers)
            });
            match &read_stack {
                None if draws.is_on => {
                    let mut row = binding.row(stack, Some(capturer), allocation);
                    if draws.may_draw(binding.ledger().row(row).count(), allocation.size)
                        && let Some(drawn) =
                            draws.draw(binding, row, allocation, (capturer, registers))
                    {
                        // The capturer no longer has the frames of the context.
                        (row, captured, has_drawn) = (drawn, None, true);
                    }
                    binding.count_in(row, allocation, weight, heaps);
                }
                None => binding.count((stack, Some(capturer)), allocation, weight, heaps),
                Some(read) if is_read => {
                    binding.count_read((stack, capturer, read), allocation, weight, heaps)
                }
                Some(_) => binding.count_waiting((stack, capturer), allocation, weight, heaps),
            }
        }
        draws.advance();
        if has_drawn {
            draws.follow(&self.bindings[self.first_active..]);
        }
        if self.is_deferred && captured.is_some() && !is_read {
            guest::ask_for_allocation(self.guest_frames);
        }
        if self.captures_first_stacks {
            self.count_first_stack(allocation.size);
        }
        if was_skipping {
            skip.set(self.grant_skip());
        }
    }

    fn count_first_stack(&mut self, size: usize) {
        let active = self.bindings[self.first_active..].iter();
        let mut drawing = active.filter_map(|binding| binding.scope.draws.as_ref());
        drawing.clone().for_each(|draws| draws.count_first_stack(size));
        if !drawing.any(ScopeDraws::wants_first_stacks) {
            let _errno = KeepErrno::now();
            self.bindings_changed();
        }
    }

    #[inline(always)]
    pub(crate) fn freeing(
        &mut self,
        address: usize,
        size: usize,
        counts: bool,
        skip: &Cell<usize>,
    ) {
        // The loops are plain, since iterators are calls when unoptimised.
        let (bindings, mut at) = (self.bindings.as_slice(), self.first_active);
        while counts && at < bindings.len() {
            let is_nested = at + 1 < bindings.len();
            bindings[at].ledger().frees.0[is_nested as usize].add(1);
            at += 1;
        }
        let is_temporary = address == self.latest_block && skip.get() == self.granted_skip;
        let (heaps, mut at) = (self.heaps.as_mut_slice(), 0);
        while at < heaps.len() {
            heaps[at].free(address, size, is_temporary);
            at += 1;
        }
    }

    stackspy_process::if_malloc_can_be_tracked!({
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

/// Says whether the thread's deferred runtimes could tell this many frames at once.
#[inline(always)]
fn read_guests(stack: &mut ReadStack, allocation: Allocation, frames: usize) -> bool {
    let occasion = match allocation.request {
        AllocationKind::New => Occasion::Call,
        AllocationKind::Resize => {
            Occasion::Resize(!RESIZED_FROM.with(Cell::get), allocation.address)
        }
    };
    let _errno = KeepErrno::now();
    stack.read(occasion, frames)
}
