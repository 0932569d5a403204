//! Lists the frames of a whole stack at the price of those that are new since the last list.
//! Runs in the allocator hook.

use std::collections::VecDeque;

use crate::RawFrame;

/// The frames of the [last stack](super::last_stack)'s levels, which count from 1 at the root.
#[derive(Default)]
pub(super) struct ListedFrames {
    /// The frames, innermost first.
    frames: VecDeque<RawFrame>,
    /// For each level, how many of the frames are its own or lie outside it.
    counts: Vec<usize>,
    /// How many levels have stayed since they were listed.
    unchanged: usize,
}

impl ListedFrames {
    /// Notes that any further levels have changed.
    #[inline(always)]
    pub(super) fn keep_at_most(&mut self, levels: usize) {
        if levels < self.unchanged {
            self.unchanged = levels;
        }
    }

    /// Takes out the levels that have changed, and says how many are left.
    pub(super) fn drop_changed(&mut self) -> usize {
        self.counts.truncate(self.unchanged);
        self.frames.drain(..self.frames.len() - self.counts.last().copied().unwrap_or(0));
        self.unchanged
    }

    /// Adds a level inside the others. Its frames come innermost first.
    pub(super) fn add_level(&mut self, frames: &[RawFrame]) {
        frames.iter().rev().for_each(|&frame| self.frames.push_front(frame));
        self.counts.push(self.frames.len());
        self.unchanged += 1;
    }

    /// The frames, innermost first.
    pub(super) fn frames(&mut self) -> &[RawFrame] {
        self.frames.make_contiguous()
    }

    /// Each frame with its level, innermost first.
    pub(super) fn with_levels(&self) -> impl Iterator<Item = (usize, RawFrame)> {
        let outside = |level: usize| level.checked_sub(2).map_or(0, |outer| self.counts[outer]);
        let of_level =
            move |level| std::iter::repeat_n(level, self.counts[level - 1] - outside(level));
        (1..=self.counts.len()).rev().flat_map(of_level).zip(self.frames.iter().copied())
    }
}
