//! The frames of one capture, as a walk finds them. Runs in the allocator hook.

use crate::guest::{Merger, PushedFrame};
use crate::{Fingerprint, Fingerprinter, Mark, RawFrame, Sequence};

/// The most physical frames that an allocation's stack keeps.
pub(super) const MOST_FRAMES: usize = 2048;

#[derive(Default)]
pub(super) struct Walked {
    /// Innermost first, each with its stack pointer.
    native: Vec<(RawFrame, usize)>,
    merged: Vec<RawFrame>,
}

impl Walked {
    pub(super) fn clear(&mut self) {
        self.native.clear();
    }

    /// Adds a caller, or the mark of a cut if the stack is full. Says whether there was room.
    #[inline]
    pub(super) fn push(&mut self, frame: RawFrame, sp: usize) -> bool {
        let has_room = self.native.len() < MOST_FRAMES;
        self.native.push((if has_room { frame } else { RawFrame::mark(Mark::Cut) }, sp));
        has_room
    }

    /// Puts the guest's frames among the native ones.
    pub(super) fn merge(&mut self, pushed: &[PushedFrame]) {
        self.merged.clear();
        if pushed.is_empty() {
            return self.merged.extend(self.native.iter().map(|&(frame, _)| frame));
        }
        let mut pushed = Merger(pushed);
        let mut add = |frame| {
            self.merged.push(frame);
            true
        };
        for &(frame, sp) in &self.native {
            pushed.inside(sp, &mut add);
            add(frame);
        }
        pushed.rest(add);
    }

    /// The result of the last merge, innermost first.
    pub(super) fn frames(&self) -> &[RawFrame] {
        &self.merged
    }

    pub(super) fn fingerprint(&self, fingerprinter: Fingerprinter) -> Fingerprint {
        fingerprinter.of(Sequence::Stack, self.merged.iter().rev().map(|frame| frame.word()))
    }
}
