//! Changes the scopes that a thread records for. Runs in the allocator hook.

use std::sync::Arc;

use stackspy_stacks::store::NEVER_SUPPLIED;
use stackspy_stacks::unwind::Depth;
use stackspy_stacks::{RawFrame, guest};

use super::Recorder;
use crate::hook::binding::Binding;
use crate::live::HeapWriter;
use crate::scope::Scope;
use crate::scope::draws::ScopeDraws;

impl Recorder {
    /// Brings the bindings and heaps in line with the scopes that concern every thread.
    pub(crate) fn watch(&mut self, shared: &[Arc<Scope>]) {
        let mut known = std::mem::take(&mut self.heaps);
        for heap in shared.iter().filter_map(|scope| scope.live.as_ref()) {
            let at = known.iter().position(|writer| Arc::ptr_eq(writer.heap(), heap));
            let writer = at.map(|at| known.swap_remove(at));
            self.heaps.push(writer.unwrap_or_else(|| HeapWriter::new(heap.clone())));
        }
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
        if scope.is_scanned() {
            // The recorder may lie in memory that a scan takes for the host's.
            self.latest_block = 0;
        }
        let binding = &mut self.bindings[at];
        binding.entries = binding.entries.saturating_sub(1);
        if binding.entries == 0 {
            let mut binding = self.bindings.remove(at);
            if scope.watches_all_threads() && scope.is_open() {
                binding.hides_outer = false;
                self.bindings.insert(0, binding);
            } else {
                // The next thread to lease the ledger must find nothing waiting.
                binding.resolve(NEVER_SUPPLIED, &mut self.heaps);
            }
            self.bindings_changed();
        }
    }

    pub(crate) fn leave_all(&mut self) {
        self.resolve(NEVER_SUPPLIED);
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
        let draws_already = self.bindings.iter().any(|binding| binding.scope.draws.is_some());
        if let Some(draws) = scope.draws.as_ref().filter(|_| !draws_already) {
            self.draws.seed(draws.next_seed());
        }
        Binding::new(scope, scope.by_thread.then(|| self.thread_name()), &mut self.gaps)
    }

    /// Gives a deferred runtime's frames to the allocations that wait for them.
    pub(crate) fn resolve(&mut self, supplied: &[RawFrame]) {
        // New rows may move the others.
        self.forget_memos();
        self.bindings.iter_mut().for_each(|binding| binding.resolve(supplied, &mut self.heaps));
    }

    pub(super) fn bindings_changed(&mut self) {
        self.forget_memos();
        self.first_active = self.bindings.iter().rposition(|b| b.hides_outer).unwrap_or(0);
        self.is_deferred = guest::is_deferred();
        if self.is_deferred {
            self.read_stack.get_or_insert_default();
        }
        let count = self.bindings.len();
        for (at, binding) in self.bindings.iter_mut().enumerate() {
            let waits = self.is_deferred && !binding.scope.settings.is_stackless;
            binding.place(at + 1 < count, waits, &self.heaps);
            binding.label(self.labels.counted);
        }
        let scopes = self.bindings[self.first_active..].iter().map(|binding| &binding.scope);
        let mut drawing = scopes.clone().filter_map(|scope| scope.draws.as_ref());
        self.captures_first_stacks = drawing.any(ScopeDraws::wants_first_stacks);
        self.draws.stop();
        let mut captures_contexts = false;
        let with_stacks = scopes.filter(|scope| !scope.settings.is_stackless);
        if let Some(depth) = with_stacks.map(|scope| scope.depth.clone()).reduce(Depth::deeper) {
            self.guest_frames = depth.guest_frames();
            // Supplied frames may belong anywhere in the native stack.
            let is_whole = self.is_deferred || self.captures_first_stacks || depth.is_whole();
            captures_contexts = !is_whole;
            if captures_contexts {
                self.draws.follow(&self.bindings[self.first_active..]);
            }
            self.capturer.set_depth(if is_whole { Depth::whole() } else { depth });
        }
        self.is_simple = !self.captures_first_stacks
            && matches!(&self.bindings[..], [Binding { scope, .. }]
                if scope.sample_every.is_none() && !scope.settings.is_stackless);
        self.uses_memos = self.is_simple
            && captures_contexts
            && self.heaps.len() == usize::from(self.bindings[0].heap.is_some());
    }
}
