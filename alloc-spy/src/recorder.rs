//! One thread's view of the scopes that it records for. Runs in the allocator hook.

use std::cell::Cell;
use std::sync::Arc;

use stackspy_stacks::native::{Captured, Capturer, Registers};
use stackspy_stacks::{Depth, process};

use crate::hook::{Frees, Request};
use crate::ledger::{Lease, RowRef};
use crate::live::{LiveHeap, SiteId};
use crate::sampling::{Dice, Weight};
use crate::scope::Scope;

/// A scope that this thread records for.
struct Binding {
    scope: Arc<Scope>,
    ledger: Lease,
    /// How often the thread has entered it; 0 if the scope watches all threads unasked.
    entries: u32,
    /// Entered inside `unrecorded`, which goes on hiding the work from the scopes around.
    hides_outer: bool,
    /// In a sampled scope, the bytes until the next sample.
    countdown: usize,
}

/// The rows that a remembered stack adds to, one for each active binding.
#[derive(Default)]
struct Rows {
    /// They are valid while this equals [`Recorder::stamp`].
    stamp: u64,
    first: Option<RowRef>,
    /// Where the rest start in [`Recorder::more_rows`].
    more: usize,
}

/// A block that was taken out of live heaps for a resize, with its site in each.
pub(crate) struct Struck(Vec<(Arc<LiveHeap>, SiteId)>);

impl Struck {
    /// Finishes the resize, and returns the emptied list for reuse.
    pub(crate) fn settle(mut self, address: usize, size: usize, succeeded: bool) -> Self {
        for (heap, site) in self.0.drain(..) {
            if succeeded {
                heap.count_free(site, size, false);
            } else {
                heap.insert(address, site);
            }
        }
        self
    }
}

#[derive(Default)]
pub(crate) struct Recorder {
    capturer: Capturer<Rows>,
    /// Outermost first.
    bindings: Vec<Binding>,
    /// The bindings from this index on see allocations.
    first_active: usize,
    /// Whether there is just one such binding, and it only counts.
    is_simple: bool,
    /// Changes with the bindings.
    stamp: u64,
    more_rows: Vec<RowRef>,
    /// All live heaps of the process, since any thread may free their blocks.
    heaps: Vec<Arc<LiveHeap>>,
    spare_struck: Option<Struck>,
    /// The thread's latest block, as long as the skip is still what was granted.
    latest_block: usize,
    granted_skip: usize,
    dice: Dice,
    thread_name: Option<Arc<str>>,
}

impl Recorder {
    pub(crate) fn move_to_this_thread(&mut self, is_exiting: bool) {
        self.capturer.move_to_this_thread();
        // The standard library panics if asked for the name of a thread that is this far gone.
        self.thread_name = is_exiting.then(|| "exiting threads".into());
    }

    #[inline(always)]
    pub(crate) fn allocated(
        &mut self,
        registers: &Registers,
        address: usize,
        size: usize,
        request: Request,
        skip: &Cell<usize>,
    ) {
        if !self.is_simple {
            return self.allocated_for_all(registers, address, size, request, skip);
        }
        let captured = self.capturer.capture(registers);
        if captured.memo.stamp != self.stamp {
            let active = &self.bindings[self.first_active..];
            find_rows(captured, active, self.stamp, &mut self.more_rows);
        }
        if let Some(row) = captured.memo.first {
            // SAFETY: The stamp says that the row's ledger is still leased.
            unsafe { row.get() }.add(Weight { count: 1, bytes: size as u64 }, request);
        }
    }

    #[inline(never)]
    fn allocated_for_all(
        &mut self,
        registers: &Registers,
        address: usize,
        size: usize,
        request: Request,
        skip: &Cell<usize>,
    ) {
        let was_skipping = self.granted_skip != 0;
        if was_skipping {
            self.count_skipped(skip.get());
        }
        self.latest_block = address;
        let active = &mut self.bindings[self.first_active..];
        if !active.is_empty() {
            let captured = self.capturer.capture(registers);
            if captured.memo.stamp != self.stamp {
                find_rows(captured, active, self.stamp, &mut self.more_rows);
            }
            let Rows { first, more, .. } = captured.memo;
            let rows = first.iter().chain(&self.more_rows[more..]);
            for (binding, row) in active.iter_mut().zip(rows) {
                let Some(weight) = binding.weigh(size, &mut self.dice) else { continue };
                // SAFETY: The stamp says that the row's ledger is still leased.
                let row = unsafe { row.get() };
                row.add(weight, request);
                if let Some(heap) = &binding.scope.live {
                    heap.insert(address, row.site);
                    heap.count_allocation(row.site, size, weight);
                }
            }
            // A stack that was not remembered will not come back for its rows.
            if self.more_rows.len() > MOST_MORE_ROWS {
                self.forget_rows();
            }
        }
        if was_skipping {
            skip.set(self.grant_skip());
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
        if counts {
            let mut at = self.first_active;
            let end = self.bindings.len();
            while at < end {
                self.bindings[at].ledger.count_free(at + 1 < end);
                at += 1;
            }
        }
        if !self.heaps.is_empty() {
            let is_temporary = address == self.latest_block && skip.get() == self.granted_skip;
            self.strike_freed(address, size, is_temporary);
        }
    }

    #[inline(never)]
    fn strike_freed(&self, address: usize, size: usize, is_temporary: bool) {
        for heap in &self.heaps {
            if let Some(site) = heap.remove(address) {
                heap.count_free(site, size, is_temporary);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn strike(&mut self, address: usize) -> Option<Struck> {
        if self.heaps.is_empty() {
            return None;
        }
        let mut struck = self.spare_struck.take().unwrap_or(Struck(Vec::new()));
        let found = self.heaps.iter().filter_map(|heap| Some((heap.remove(address)?, heap)));
        struck.0.extend(found.map(|(site, heap)| (heap.clone(), site)));
        Some(struck)
    }

    pub(crate) fn keep(&mut self, spare: Struck) {
        self.spare_struck = Some(spare);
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
        let counted = self.bindings.iter().any(|binding| binding.scope.sample_every.is_none());
        let followed = self.heaps.iter().map(|heap| heap.frees());
        followed.chain(counted.then_some(Frees::All)).max().unwrap_or(Frees::None)
    }

    /// Brings the bindings and heaps in line with the scopes that concern every thread.
    pub(crate) fn watch(&mut self, shared: &[Arc<Scope>]) {
        self.heaps = shared.iter().filter_map(|scope| scope.live.clone()).collect();
        self.bindings.retain(|binding| binding.scope.is_open());
        for scope in shared.iter().rev().filter(|scope| scope.watches_all_threads()) {
            if self.position(scope).is_none() {
                let binding = self.bind(scope);
                self.bindings.insert(0, binding);
            }
        }
        self.bindings_changed();
    }

    /// Makes `scope` the innermost, unless the thread has entered it already.
    pub(crate) fn enter(&mut self, scope: &Arc<Scope>, hides_outer: bool) {
        match self.position(scope) {
            Some(at) if self.bindings[at].entries > 0 => self.bindings[at].entries += 1,
            _ if !scope.is_open() => {}
            watched => {
                let binding = watched.map(|at| self.bindings.remove(at));
                let binding = binding.unwrap_or_else(|| self.bind(scope));
                self.bindings.push(Binding { entries: 1, hides_outer, ..binding });
                self.bindings_changed();
            }
        }
    }

    pub(crate) fn leave(&mut self, scope: &Arc<Scope>) {
        let Some(at) = self.position(scope) else { return };
        let binding = &mut self.bindings[at];
        binding.entries = binding.entries.saturating_sub(1);
        if binding.entries == 0 {
            let binding = self.bindings.remove(at);
            if scope.watches_all_threads() && scope.is_open() {
                self.bindings.insert(0, Binding { hides_outer: false, ..binding });
            }
            self.bindings_changed();
        }
    }

    pub(crate) fn leave_all(&mut self) {
        self.bindings.clear();
        self.watch(&[]);
    }

    pub(crate) fn is_entered(&self) -> bool {
        self.bindings.iter().any(|binding| binding.entries > 0)
    }

    /// The scopes that the thread has entered and records for, outermost first.
    pub(crate) fn entered(&self) -> Vec<Arc<Scope>> {
        let entered = self.bindings[self.first_active..].iter().filter(|b| b.entries > 0);
        entered.map(|binding| binding.scope.clone()).collect()
    }

    fn position(&self, scope: &Arc<Scope>) -> Option<usize> {
        self.bindings.iter().position(|binding| Arc::ptr_eq(&binding.scope, scope))
    }

    pub(crate) fn thread_name(&mut self) -> Arc<str> {
        self.thread_name.get_or_insert_with(|| process::thread_name().into()).clone()
    }

    fn bind(&mut self, scope: &Arc<Scope>) -> Binding {
        Binding {
            ledger: scope.lease_ledger(scope.by_thread.then(|| self.thread_name())),
            scope: scope.clone(),
            entries: 0,
            hides_outer: false,
            countdown: scope.sample_every.map_or(0, |mean| self.dice.gap(mean)),
        }
    }

    fn bindings_changed(&mut self) {
        self.forget_rows();
        self.latest_block = 0;
        self.first_active = self.bindings.iter().rposition(|b| b.hides_outer).unwrap_or(0);
        let active = &self.bindings[self.first_active..];
        self.is_simple = matches!(active, [only]
            if only.scope.live.is_none() && only.scope.sample_every.is_none());
        if let Some(depth) = active.iter().map(|binding| &binding.scope.depth).reduce(Depth::deeper)
        {
            self.capturer.set_depth(depth);
        }
    }

    fn forget_rows(&mut self) {
        self.stamp += 1;
        self.more_rows.clear();
    }
}

const MOST_MORE_ROWS: usize = 1 << 20;

impl Binding {
    /// What an allocation adds to this scope, if it is seen.
    #[inline(always)]
    fn weigh(&mut self, size: usize, dice: &mut Dice) -> Option<Weight> {
        let weight = Weight::of(size, None);
        let Some(mean) = self.scope.sample_every else { return Some(weight) };
        if self.countdown > size {
            self.countdown -= size;
            return None;
        }
        self.countdown = dice.gap(mean);
        Some(Weight::of(size, Some(mean)))
    }
}

#[cold]
#[inline(never)]
fn find_rows(
    captured: &mut Captured<Rows>,
    active: &[Binding],
    stamp: u64,
    more: &mut Vec<RowRef>,
) {
    let mut rows = active.iter().enumerate().map(|(at, binding)| {
        binding.ledger.row(&binding.scope, &captured.stack.frames, at + 1 < active.len())
    });
    let memo = Rows { stamp, first: rows.next(), more: more.len() };
    more.extend(rows);
    captured.memo = memo;
}
