//! What the innermost frames of one stack look like in memory. Runs in the allocator hook.
//!
//! A walk is a chain of dependent loads. A *shape* lists the slots that a walk depended on and
//! what they held. If they hold the same now, a walk would find the same frames, and these loads
//! overlap. Slots are relative to the point of capture, so a shape fits at any depth of recursion
//! and on any thread.

use super::cpu;
use super::quick_walk::{WalkStart, WalkStep};
use super::registers::SlotCheck;
use crate::guest::PushedFrame;

/// The native part of a shape.
pub(super) struct Shape {
    /// The return addresses, a check that always differs, and then the frame pointers.
    checks: Box<[SlotCheck]>,
    /// The index of the check that always differs.
    end: u32,
    /// The farthest slot.
    reach: u32,
}

impl Shape {
    /// The shape of a walk. The steps must lie within 4 GiB of the start.
    pub(super) fn new(start: WalkStart, steps: &[WalkStep]) -> Self {
        let check = |step: &WalkStep| SlotCheck { slot: step.slot - start.base, word: step.word };
        // The first slot is the program counter's, which is never 0.
        let end = SlotCheck { word: 0, ..check(&steps[0]) };
        let by_frame_pointer = (0..steps.len() - 1).filter(|&at| steps[at].rule.is_from_fp());
        let frame_pointer = |at: usize| SlotCheck {
            slot: start.fp_slot(steps, at) - start.base,
            word: (steps[at + 1].sp - steps[at].rule.size()).wrapping_sub(start.base),
        };
        let checks = steps.iter().map(check).chain([end]);
        let checks: Box<[SlotCheck]> = checks.chain(by_frame_pointer.map(frame_pointer)).collect();
        let reach = checks.iter().map(|check| check.slot).max().unwrap_or(0);
        Self { checks, end: steps.len() as u32, reach: reach as u32 }
    }

    /// The address of the shape's checks, for prefetching.
    #[inline(always)]
    pub(super) fn address(&self) -> usize {
        &raw const *self.checks as *const SlotCheck as usize
    }

    #[inline(always)]
    pub(super) fn fits(&self, start: &WalkStart) -> bool {
        let (base, end) = (start.base, self.end as usize);
        if !start.stack.has_word(base + self.reach as usize) {
            return false;
        }
        let first = &raw const *self.checks as *const SlotCheck;
        // SAFETY: The stack is known from `base` to the farthest slot, and one check differs.
        let differing = unsafe { cpu::first_difference(first, base) };
        if differing as usize != first as usize + end * size_of::<SlotCheck>() {
            return false;
        }
        let mut at = end + 1;
        while at < self.checks.len() {
            let SlotCheck { slot, word } = self.checks[at];
            match start.stack.read_word(base + slot) {
                Some(fp) if fp.wrapping_sub(base) == word => at += 1,
                _ => return false,
            }
        }
        true
    }
}

/// The guest part of a shape: the pushed frames, with anchors relative to the point of capture.
pub(super) struct GuestShape(Box<[PushedFrame]>);

impl GuestShape {
    pub(super) fn new(start: WalkStart, pushed: &[PushedFrame]) -> Self {
        let relative = |pushed: &PushedFrame| PushedFrame {
            anchor: pushed.anchor.wrapping_sub(start.base),
            ..*pushed
        };
        Self(pushed.iter().map(relative).collect())
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub(super) fn fits(&self, start: &WalkStart, pushed: &[PushedFrame]) -> bool {
        let is_same = |(known, now): (&PushedFrame, &PushedFrame)| {
            known.frame == now.frame && known.anchor == now.anchor.wrapping_sub(start.base)
        };
        self.0.len() == pushed.len()
            && (pushed.is_empty() || self.0.iter().zip(pushed).all(is_same))
    }
}
