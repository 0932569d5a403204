//! Counts an allocation for a thread's scopes. Runs in the allocator hook.
//!
//! There are two ways. A context that has a memo is counted where that says. Any other stack is
//! captured, and each scope finds or adds its row.

use stackspy_process::inline::Cell;
use stackspy_process::os::KeepErrno;
use stackspy_stacks::guest::{self, Occasion};
use stackspy_stacks::store::BucketId;
use stackspy_stacks::unwind::{Memo, Registers};
use stackspy_stacks::{Fingerprint, labels};

use super::Recorder;
use crate::hook::binding::Allocation;
use crate::sampling::Weight;
use crate::scope::draws::ScopeDraws;
use crate::scope::ledger::{AllocationKind, LedgerRow, RowIndex, RowTag, size_class};

thread_local! {
    /// The address with its bits inverted, or a scan would take this for the holder of a block.
    static RESIZED_FROM: Cell<usize> = const { Cell::new(0) };
}

/// Keeps the old address of the block that is being resized, for a guest's stack reader.
#[inline(always)]
pub(crate) fn note_resize_of(address: usize) {
    RESIZED_FROM.with(|from| from.set(!address));
}

/// The stack of the allocation at hand.
#[derive(Clone, Copy)]
struct CapturedStack {
    fingerprint: Fingerprint,
    parts: StackParts,
}

/// Where a captured stack's frames are.
#[derive(Clone, Copy)]
enum StackParts {
    /// The scope records no stacks.
    None,
    /// The capturer has all frames.
    Captured,
    /// Deferred runtimes have told their frames too.
    CapturedAndRead,
    /// Deferred runtimes are yet to supply their frames.
    CapturedAndAwaited,
}

/// How an allocation was counted.
#[derive(Clone, Copy)]
enum Counted {
    InRow(RowIndex),
    /// The allocation may have been drawn. The capturer then no longer has the frames of its context.
    AfterDraw,
}

impl Recorder {
    /// Counts an allocation if the shape of its stack has a memo, and says whether it did. It cannot
    /// panic.
    #[inline(always)]
    pub(crate) fn count_by_memo(
        &mut self,
        registers: &Registers,
        address: usize,
        size: usize,
    ) -> bool {
        if !self.uses_memos {
            return false;
        }
        let stamp = self.stamp_for(labels::current_id());
        let Some(known) = self.capturer.recognise(registers, stamp) else { return false };
        let memo = known.memo();
        // SAFETY: The stamp changes when the ledger's rows move, and when it is given up.
        let row = unsafe { &*(memo.row as *const LedgerRow) };
        if self.draws.may_draw(row.count(), size) {
            return false;
        }
        if let [heap] = self.heaps.as_mut_slice() {
            if size_class(size) != memo.size_class
                || !heap.allocate_quickly(address, size, memo.bucket)
            {
                return false;
            }
            self.latest_block = address;
        }
        known.accept();
        self.draws.advance();
        row.add(Weight::exact(size));
        true
    }

    /// Captures an allocation's stack, and counts it for each scope that sees it.
    #[inline(always)]
    pub(crate) fn allocated(
        &mut self,
        registers: &Registers,
        allocation: &Allocation,
        skip: &Cell<usize>,
    ) {
        if self.labels.settled.0 != labels::current_id().0 {
            self.relabel(allocation.size);
        }
        if guest::is_deferred() != self.is_deferred {
            let _errno = KeepErrno::now();
            self.bindings_changed();
        }
        if !self.is_simple {
            return self.count_for_each(registers, allocation, skip);
        }
        self.latest_block = allocation.address;
        let stack = self.capture(registers, allocation);
        match self.count(0, &stack, registers, allocation, Weight::exact(allocation.size)) {
            Counted::InRow(row) if self.uses_memos => self.remember(row),
            Counted::InRow(_) => {}
            Counted::AfterDraw => self.draws.follow(&self.bindings),
        }
        self.draws.advance();
    }

    #[inline(never)]
    fn relabel(&mut self, size: usize) {
        // A sampled allocation also stands for those that were skipped before it.
        let skipped = if self.granted_skip == usize::MAX { 0 } else { self.granted_skip };
        if self.labels.update(size.max(skipped) as u64) {
            self.bindings.iter_mut().for_each(|binding| binding.label(self.labels.counted));
        }
    }

    #[inline(never)]
    fn count_for_each(
        &mut self,
        registers: &Registers,
        allocation: &Allocation,
        skip: &Cell<usize>,
    ) {
        let was_skipping = self.granted_skip != 0;
        if was_skipping {
            self.count_skipped(skip.get());
        }
        self.latest_block = allocation.address;
        let (mut captured, mut has_drawn) = (None, false);
        for at in self.first_active..self.bindings.len() {
            let binding = &mut self.bindings[at];
            let Some(weight) = binding.weigh(allocation.size, &mut self.gaps) else { continue };
            let stack = match binding.scope.settings.is_stackless {
                true => CapturedStack { fingerprint: Fingerprint::NONE, parts: StackParts::None },
                false => *captured.get_or_insert_with(|| self.capture(registers, allocation)),
            };
            if let Counted::AfterDraw = self.count(at, &stack, registers, allocation, weight) {
                (captured, has_drawn) = (None, true);
            }
        }
        self.draws.advance();
        // One allocation has the same chances in all scopes, or they would depend on its random number.
        if has_drawn {
            self.draws.follow(&self.bindings[self.first_active..]);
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
    fn capture(&mut self, registers: &Registers, allocation: &Allocation) -> CapturedStack {
        if self.is_deferred {
            return self.capture_with_runtimes(registers, allocation);
        }
        CapturedStack { fingerprint: self.capturer.capture(registers), parts: StackParts::Captured }
    }

    /// Has the thread's deferred runtimes tell their frames, at once if they can, and else later.
    #[inline(never)]
    fn capture_with_runtimes(
        &mut self,
        registers: &Registers,
        allocation: &Allocation,
    ) -> CapturedStack {
        let _errno = KeepErrno::now();
        let occasion = match allocation.request {
            AllocationKind::New => Occasion::Call,
            AllocationKind::Resize => {
                Occasion::Resize(!RESIZED_FROM.with(Cell::get), allocation.address)
            }
        };
        if let Some(read) = &mut self.read_stack
            && read.read(occasion, self.guest_frames)
        {
            let native = match read.has_frames() {
                true => self.capturer.capture_inside_runtime(registers),
                false => self.capturer.capture(registers),
            };
            let fingerprint = native.and(read.fingerprint());
            return CapturedStack { fingerprint, parts: StackParts::CapturedAndRead };
        }
        for binding in &mut self.bindings[self.first_active..] {
            binding.make_room_to_wait(&mut self.heaps);
        }
        guest::ask_for_allocation(self.guest_frames);
        let fingerprint = self.capturer.capture(registers);
        CapturedStack { fingerprint, parts: StackParts::CapturedAndAwaited }
    }

    /// Counts an allocation for the binding with this index.
    #[inline(always)]
    fn count(
        &mut self,
        at: usize,
        stack: &CapturedStack,
        registers: &Registers,
        allocation: &Allocation,
        weight: Weight,
    ) -> Counted {
        let row = match self.bindings.as_mut_slice()[at].known_row(stack.fingerprint, allocation) {
            Some(row) => row,
            None => self.add_row(at, stack, allocation),
        };
        let (binding, heaps) = (&mut self.bindings.as_mut_slice()[at], self.heaps.as_mut_slice());
        if let StackParts::CapturedAndAwaited = stack.parts {
            binding.count_waiting((row, stack.fingerprint), allocation, weight, heaps);
        } else if self.draws.is_on
            && self.draws.may_draw(binding.ledger().row(row).count(), allocation.size)
        {
            self.count_after_draw(at, (row, registers), allocation, weight);
            return Counted::AfterDraw;
        } else {
            binding.count_in(row, allocation, weight, heaps);
        }
        Counted::InRow(row)
    }

    #[cold]
    #[inline(never)]
    fn add_row(&mut self, at: usize, stack: &CapturedStack, allocation: &Allocation) -> RowIndex {
        let _errno = KeepErrno::now();
        let frames = match stack.parts {
            StackParts::None => (&[][..], None),
            StackParts::CapturedAndRead => {
                (self.capturer.frames(), self.read_stack.as_ref().map(|read| read.frames()))
            }
            _ => (self.capturer.frames(), None),
        };
        let capacity = self.bindings[at].ledger().capacity();
        let row = self.bindings[at].add_row(stack.fingerprint, allocation, frames);
        self.bindings[at].follow_with(row);
        self.forget_memos_if_grown(at, capacity);
        row
    }

    /// Counts an allocation with its whole stack if it is drawn, and else in the row of its context.
    #[cold]
    #[inline(never)]
    fn count_after_draw(
        &mut self,
        at: usize,
        (context, registers): (RowIndex, &Registers),
        allocation: &Allocation,
        weight: Weight,
    ) {
        let binding = &mut self.bindings[at];
        let capacity = binding.ledger().capacity();
        let drawn = self.draws.draw(binding, context, allocation, (&mut self.capturer, registers));
        binding.count_in(drawn.unwrap_or(context), allocation, weight, &mut self.heaps);
        self.forget_memos_if_grown(at, capacity);
    }

    fn forget_memos_if_grown(&mut self, at: usize, earlier_capacity: usize) {
        if self.bindings[at].ledger().capacity() != earlier_capacity {
            self.forget_memos();
        }
    }

    /// Gives the context that was captured last a memo of its row in the only binding.
    #[inline(always)]
    fn remember(&mut self, row: RowIndex) {
        let (only, stamp) = (&self.bindings.as_slice()[0], self.stamp_for(self.labels.settled));
        let address = only.ledger().row(row) as *const LedgerRow as usize;
        let mut memo = Memo { stamp, row: address, bucket: BucketId(0), size_class: 0 };
        if only.heap.is_some() {
            // No live heap follows a harness's blocks.
            let RowTag { bucket, variant, is_of_harness: false, .. } = only.ledger().tag(row)
            else {
                return;
            };
            (memo.bucket, memo.size_class) = (bucket, variant.size_class());
        }
        self.capturer.remember(memo);
    }
}
