//! Picks the allocations of one thread whose stacks are [drawn](crate::scope::draws). Runs in the
//! allocator hook.

use stackspy_process::os::KeepErrno;
use stackspy_stacks::unwind::{Capturer, Depth, Registers};

use super::binding::{Allocation, Binding};
use crate::scope::draws::{CERTAIN, Cause, Chances};
use crate::scope::ledger::RowIndex;

#[derive(Default)]
pub(super) struct ThreadDraws {
    /// The random number of the allocation at hand. It is drawn if this is below its chance.
    random: u32,
    chances: Chances,
    /// Whether the thread captures contexts for some scope that draws.
    pub(super) is_on: bool,
}

impl ThreadDraws {
    pub(super) fn seed(&mut self, seed: u64) {
        self.random = fastrand::Rng::with_seed(seed).u32(..);
    }

    /// Takes the highest chances of these bindings' scopes.
    pub(super) fn follow(&mut self, bindings: &[Binding]) {
        let all = bindings.iter().filter_map(|binding| binding.scope.draws.as_ref());
        let highest = all.map(|draws| draws.chances()).reduce(Chances::max);
        (self.is_on, self.chances) = (highest.is_some(), highest.unwrap_or_default());
    }

    pub(super) fn stop(&mut self) {
        self.follow(&[]);
    }

    /// Goes on to the next allocation. The generator is a linear congruential one, which takes two
    /// instructions, and whose high bits are random enough.
    #[inline(always)]
    pub(super) fn advance(&mut self) {
        self.random = self.random.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    }

    /// Whether an allocation may be drawn, where `undrawn` others of its context were not. It is a
    /// quick bound on what [`draw`](Self::draw) decides.
    #[inline(always)]
    pub(super) fn may_draw(&self, undrawn: u64, size: usize) -> bool {
        let random = self.random as u64;
        random < self.chance_by_size(size) || random.wrapping_mul(undrawn) < self.chances.by_context
    }

    #[inline(always)]
    fn chance_by_size(&self, size: usize) -> u64 {
        // This wraps only for blocks of terabytes, which are then drawn with another known chance.
        self.chances.by_byte.wrapping_mul(size as u64).wrapping_add(self.chances.by_allocation)
    }

    /// If the allocation is drawn, captures its whole stack, and returns the row to count it in.
    /// `context` is the row of its context.
    #[cold]
    #[inline(never)]
    pub(super) fn draw(
        &self,
        binding: &mut Binding,
        context: RowIndex,
        allocation: &Allocation,
        (capturer, registers): (&mut Capturer, &Registers),
    ) -> Option<RowIndex> {
        let (draws, ledger) = (binding.scope.draws.as_ref()?, binding.ledger());
        let so_far = ledger.row(context).count() + u64::from(ledger.tag(context).certain_draws);
        let by_size = self.chance_by_size(allocation.size);
        let by_context = self.chances.by_context.checked_div(so_far).unwrap_or(CERTAIN);
        // With powers of two, few buckets serve all chances.
        let chance = 1u64 << by_size.max(by_context).clamp(1, CERTAIN).ilog2();
        let random = u64::from(self.random);
        if random >= chance || !draws.has_room() {
            return None;
        }
        let _errno = KeepErrno::now();
        draws.count(match random {
            _ if so_far == 0 => Cause::NewContext,
            _ if random < self.chances.by_allocation => Cause::Allocation,
            _ if random < by_size => Cause::Byte,
            _ => Cause::Context,
        });
        let depth = capturer.set_depth(Depth::whole());
        let stack = capturer.capture(registers);
        let row = binding.drawn_row(context, (CERTAIN / chance).ilog2() as u8, (stack, capturer));
        capturer.set_depth(depth);
        Some(row)
    }
}
