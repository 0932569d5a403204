//! Finds the rows that the present stack adds to. Runs in the allocator hook.

use stackspy_stacks::unwind::{Capturer, Registers};
use stackspy_stacks::{Depth, RawFrame, guest};

use crate::hook::binding::{Binding, WAITING};
use crate::scope::ledger::RowRef;

/// Bounds the list of further rows, which stacks that are not remembered fill up.
const MOST_FURTHER_ROWS: usize = 1 << 20;

/// A stack's rows, one for each active binding. It is kept with the stack's shape.
#[derive(Clone, Copy, Default)]
struct Memo {
    /// The rows are valid while this equals [`Stacks::stamp`].
    stamp: u64,
    first: Option<RowRef>,
    /// Where the rest start in [`Stacks::further`].
    further: usize,
}

#[derive(Default)]
pub(crate) struct RowFinder {
    capturer: Capturer<Memo>,
    stacks: Stacks,
}

#[derive(Default)]
struct Stacks {
    /// Changes with the bindings.
    stamp: u64,
    further: Vec<RowRef>,
    /// Whether stacks end in [`WAITING`].
    is_deferred: bool,
    merged: Vec<RawFrame>,
}

impl RowFinder {
    pub(crate) fn move_to_this_thread(&mut self) {
        self.capturer.move_to_this_thread();
    }

    /// Whether the rows are those for a thread with a deferred runtime.
    #[inline(always)]
    pub(crate) fn is_deferred(&self) -> bool {
        self.stacks.is_deferred
    }

    /// Call this whenever the active bindings change.
    pub(crate) fn reset(&mut self, active: &[Binding]) {
        self.stacks.forget();
        self.stacks.is_deferred = guest::is_deferred();
        match active.iter().map(|binding| &binding.scope.depth).reduce(Depth::deeper) {
            None => {}
            // The guest frames may belong anywhere in the native stack.
            Some(_) if self.stacks.is_deferred => self.capturer.set_depth(&Depth::Whole),
            Some(depth) => self.capturer.set_depth(depth),
        }
    }

    #[inline(always)]
    fn memo(&mut self, registers: &Registers, active: &[Binding]) -> Memo {
        let captured = self.capturer.capture(registers);
        if captured.memo.stamp != self.stacks.stamp {
            captured.memo = self.stacks.look_up_native(&captured.stack.frames, active);
        }
        captured.memo
    }

    /// The row of the only binding, on a thread without guest frames.
    #[inline(always)]
    pub(crate) fn only_row(&mut self, registers: &Registers, active: &[Binding]) -> Option<RowRef> {
        self.memo(registers, active).first
    }

    /// The row of each binding, in order. More may follow, which belong to other stacks.
    #[inline(always)]
    pub(crate) fn rows(
        &mut self,
        registers: &Registers,
        active: &[Binding],
    ) -> (Option<RowRef>, &[RowRef]) {
        let has_pushed = guest::is_present() && guest::depth() > 0;
        let memo =
            if has_pushed { self.merged(registers, active) } else { self.memo(registers, active) };
        (memo.first, &self.stacks.further[memo.further..])
    }

    /// Walks only as far as the guest frames that fill a context. Shapes would not pay, since an
    /// interpreter's native stack is different for each path through the guest program.
    #[inline(never)]
    fn merged(&mut self, registers: &Registers, active: &[Binding]) -> Memo {
        let thread = guest::Interrupted::by_hook();
        let mut pushed = thread.merger();
        let end = pushed.keep_innermost(guest_depth(active)).unwrap_or(usize::MAX);
        let native = self.capturer.capture_up_to(registers, end);
        let (base, merged) = (std::ptr::from_ref(registers).addr(), &mut self.stacks.merged);
        merged.clear();
        let mut add = |frame| {
            merged.push(frame);
            true
        };
        for (&frame, &height) in native.frames.iter().zip(&native.heights) {
            pushed.inside(base + height as usize, &mut add);
            add(frame);
        }
        pushed.rest(add);
        self.stacks.look_up_merged(active)
    }
}

/// The most guest frames that any of the scopes needs.
pub(crate) fn guest_depth(active: &[Binding]) -> usize {
    active.iter().map(|binding| binding.scope.guest_depth).max().unwrap_or(0)
}

impl Stacks {
    fn forget(&mut self) {
        self.stamp += 1;
        self.further.clear();
    }

    #[cold]
    #[inline(never)]
    fn look_up_native(&mut self, frames: &[RawFrame], active: &[Binding]) -> Memo {
        self.merged.clear();
        self.merged.extend_from_slice(frames);
        self.look_up_merged(active)
    }

    fn look_up_merged(&mut self, active: &[Binding]) -> Memo {
        if self.further.len() > MOST_FURTHER_ROWS {
            self.forget();
        }
        self.merged.extend(self.is_deferred.then_some(WAITING));
        let mut rows = active.iter().enumerate().map(|(at, binding)| {
            binding.ledger.row(&binding.scope, &self.merged, at + 1 < active.len())
        });
        let memo = Memo { stamp: self.stamp, first: rows.next(), further: self.further.len() };
        self.further.extend(rows);
        memo
    }
}
