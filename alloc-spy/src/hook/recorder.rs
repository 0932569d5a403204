//! One thread's view of the scopes that it records for. Runs in the allocator hook.

use std::cell::Cell;
use std::sync::Arc;

use stackspy_stacks::unwind::Registers;
use stackspy_stacks::{RawFrame, guest};

use crate::hook::binding::Binding;
use crate::hook::rows::{self, RowFinder};
use crate::hook::{Frees, Request};
use crate::live::{LiveHeap, SiteId};
use crate::sampling::{Dice, Weight};
use crate::scope::Scope;
use crate::scope::ledger::RowRef;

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

/// Aligned, so that no block of another thread shares its cache lines.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Recorder {
    finder: RowFinder,
    /// Outermost first.
    bindings: Vec<Binding>,
    /// The bindings from this index on see allocations.
    first_active: usize,
    /// Whether there is just one binding, and it only counts.
    is_simple: bool,
    /// If that binding wants no stacks, its one row.
    stackless_row: Option<RowRef>,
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
        self.finder.move_to_this_thread();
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
        let row = match self.stackless_row {
            None if self.is_simple && !guest::is_present() => {
                self.finder.only_row(registers, &self.bindings)
            }
            None => return self.allocated_for_all(registers, address, size, request, skip),
            stackless => stackless,
        };
        if let Some(row) = row {
            // SAFETY: Rows are looked up anew whenever a ledger is given up.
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
        let is_deferred = guest::is_deferred();
        if is_deferred != self.finder.is_deferred() {
            self.bindings_changed();
        }
        self.latest_block = address;
        let active = &mut self.bindings[self.first_active..];
        if !active.is_empty() {
            let (first, further) = self.finder.rows(registers, active);
            for (binding, &row) in active.iter_mut().zip(first.iter().chain(further)) {
                let Some(weight) = binding.weigh(size, &mut self.dice) else { continue };
                // SAFETY: The finder gives each binding a row of its own ledger.
                unsafe {
                    if is_deferred {
                        binding.will_wait(row, address);
                    }
                    binding.add(row, address, size, weight, request);
                }
            }
            if is_deferred {
                guest::ask_for_allocation(rows::guest_depth(active));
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
        let counted = self.bindings.iter().any(|Binding { scope, .. }| {
            scope.sample_every.is_none() && !scope.settings.is_stackless
        });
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
                let mut binding = binding.unwrap_or_else(|| self.bind(scope));
                (binding.entries, binding.hides_outer) = (1, hides_outer);
                self.bindings.push(binding);
                self.bindings_changed();
            }
        }
    }

    pub(crate) fn leave(&mut self, scope: &Arc<Scope>) {
        let Some(at) = self.position(scope) else { return };
        let binding = &mut self.bindings[at];
        binding.entries = binding.entries.saturating_sub(1);
        if binding.entries == 0 {
            let mut binding = self.bindings.remove(at);
            if scope.watches_all_threads() && scope.is_open() {
                binding.hides_outer = false;
                self.bindings.insert(0, binding);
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
        self.thread_name.get_or_insert_with(|| stackspy_process::thread_name().into()).clone()
    }

    fn bind(&mut self, scope: &Arc<Scope>) -> Binding {
        Binding::new(scope, scope.by_thread.then(|| self.thread_name()), &mut self.dice)
    }

    /// Gives a deferred runtime's frames to the allocations that wait for them.
    pub(crate) fn resolve(&mut self, guest: &[RawFrame]) {
        self.bindings.iter_mut().for_each(|binding| binding.resolve(guest));
    }

    fn bindings_changed(&mut self) {
        self.stackless_row = match &self.bindings[..] {
            [only] if only.scope.settings.is_stackless => {
                Some(only.ledger.row(&only.scope, &[], false))
            }
            _ => None,
        };
        self.latest_block = 0;
        self.first_active = self.bindings.iter().rposition(|b| b.hides_outer).unwrap_or(0);
        self.finder.reset(&self.bindings[self.first_active..]);
        self.is_simple = !self.finder.is_deferred()
            && matches!(&self.bindings[..], [only]
                if only.scope.live.is_none() && only.scope.sample_every.is_none());
    }
}
