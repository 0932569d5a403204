//! A scope as one thread records for it. Runs in the allocator hook.

use std::sync::Arc;

use stackspy_stacks::{Mark, RawFrame};

use crate::hook::Request;
use crate::sampling::{Dice, Weight};
use crate::scope::Scope;
use crate::scope::ledger::{Lease, RowRef};

/// Ends the stack of a row whose counts wait for a deferred runtime's frames.
pub(crate) const WAITING: RawFrame = RawFrame::mark(Mark::GuestWaiting);
const UNKNOWN: &[RawFrame] = &[RawFrame::mark(Mark::GuestUnknown)];
/// Beyond this many live blocks that wait, all are given up.
const MOST_WAITING_BLOCKS: usize = 1 << 20;

/// Aligned, so that no block of another thread shares its cache lines.
#[repr(align(64))]
pub(crate) struct Binding {
    pub(crate) scope: Arc<Scope>,
    pub(crate) ledger: Lease,
    /// How often the thread has entered it; 0 if the scope watches all threads unasked.
    pub(crate) entries: u32,
    /// Entered inside `unrecorded`, which goes on hiding the work from the scopes around.
    pub(crate) hides_outer: bool,
    /// In a sampled scope, the bytes until the next sample.
    pub(crate) countdown: usize,
    waiting_rows: Vec<RowRef>,
    waiting_blocks: Vec<usize>,
    scratch: Vec<RawFrame>,
}

impl Binding {
    pub(crate) fn new(scope: &Arc<Scope>, thread: Option<Arc<str>>, dice: &mut Dice) -> Self {
        Self {
            ledger: scope.lease_ledger(thread),
            scope: scope.clone(),
            entries: 0,
            hides_outer: false,
            countdown: scope.sample_every.map_or(0, |mean| dice.gap(mean)),
            waiting_rows: Vec::new(),
            waiting_blocks: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// What an allocation adds to this scope, if it is seen.
    #[inline(always)]
    pub(crate) fn weigh(&mut self, size: usize, dice: &mut Dice) -> Option<Weight> {
        if let Some(mean) = self.scope.sample_every {
            if self.countdown > size {
                self.countdown -= size;
                return None;
            }
            self.countdown = dice.gap(mean);
        }
        Some(Weight::of(size, self.scope.sample_every))
    }

    /// # Safety
    /// `row` must be of this binding's ledger.
    #[inline(always)]
    pub(crate) unsafe fn add(
        &self,
        row: RowRef,
        address: usize,
        size: usize,
        weight: Weight,
        request: Request,
    ) {
        // SAFETY: We hold the ledger.
        let row = unsafe { row.get() };
        row.add(weight, request);
        if let Some(heap) = &self.scope.live {
            heap.insert(address, row.site);
            heap.count_allocation(row.site, size, weight);
        }
    }

    /// Notes that the next allocation in `row` waits for guest frames.
    ///
    /// # Safety
    /// `row` must be of this binding's ledger.
    pub(crate) unsafe fn will_wait(&mut self, row: RowRef, address: usize) {
        if self.waiting_blocks.len() >= MOST_WAITING_BLOCKS {
            self.resolve(UNKNOWN);
        }
        // SAFETY: We hold the ledger.
        let counts = unsafe { row.get() };
        // Resolving empties a row, so one with counts is listed already. The overflow row never is.
        if counts.count.get() == 0 && counts.stack.last() == Some(&WAITING) {
            self.waiting_rows.push(row);
        }
        if self.scope.live.is_some() {
            self.waiting_blocks.push(address);
        }
    }

    /// Moves all that waits to rows whose stacks end in `guest`. Totals do not change.
    pub(crate) fn resolve(&mut self, guest: &[RawFrame]) {
        let mut moves = Vec::new();
        for from in self.waiting_rows.drain(..) {
            // SAFETY: Both rows are of the ledger that we hold.
            let (from, to) = unsafe {
                let from = from.get();
                self.scratch.clear();
                self.scratch.extend_from_slice(&from.stack[..from.stack.len() - 1]);
                self.scratch.extend_from_slice(guest);
                (from, self.ledger.row(&self.scope, &self.scratch, from.is_nested).get())
            };
            self.ledger.move_counts(from, to);
            if self.scope.live.is_some() {
                moves.push((from.site, to.site));
            }
        }
        if let Some(heap) = &self.scope.live {
            heap.move_sites(&mut moves, &self.waiting_blocks);
            self.waiting_blocks.clear();
        }
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // The next thread to lease the ledger must find nothing waiting.
        if !self.waiting_rows.is_empty() && self.scope.is_open() {
            self.resolve(UNKNOWN);
        }
    }
}
