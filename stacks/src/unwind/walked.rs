//! The frames of one capture, as a walk finds them. Runs in the allocator hook.

use crate::guest::generated::table::{CODE, CodePlace};
use crate::guest::{Position, PushedFrame, PushedFrameMerger};
use crate::ranges::RangeReader;
use crate::{Fingerprint, Fingerprinter, Mark, RawFrame, Sequence};

/// The most physical frames that an allocation's stack keeps.
pub(super) const MOST_FRAMES: usize = 2048;

#[derive(Default)]
pub(super) struct Walked {
    /// The native frames, innermost first, each with its position.
    native: Vec<(RawFrame, Position)>,
    merged: Vec<RawFrame>,
}

impl Walked {
    pub(super) fn clear(&mut self) {
        self.native.clear();
    }

    /// Adds a caller, or the mark of a cut if the stack is full. Says whether there was room.
    #[inline]
    pub(super) fn push(&mut self, frame: RawFrame, at: Position) -> bool {
        let has_room = self.native.len() < MOST_FRAMES;
        self.native.push((if has_room { frame } else { RawFrame::mark(Mark::Cut) }, at));
        has_room
    }

    /// Like [`push`](Self::push), for the code at an address, or else for the frames that a runtime
    /// has given that code.
    #[inline]
    pub(super) fn push_code(&mut self, address: usize, frame: RawFrame, sp: usize) -> bool {
        let at = Position::on_own_stack(sp);
        if frame.is_absolute()
            && !CODE.is_empty()
            && let Some(place) = CodePlace::at(address, &RangeReader::new())
        {
            return place.frames().iter().all(|&frame| self.push(frame, at));
        }
        self.push(frame, at)
    }

    /// Puts the guest's frames among the native ones.
    pub(super) fn merge(&mut self, pushed: &[PushedFrame]) {
        self.merged.clear();
        if pushed.is_empty() {
            return self.merged.extend(self.native.iter().map(|&(frame, _)| frame));
        }
        let mut pushed = PushedFrameMerger(pushed);
        let mut add = |frame| {
            self.merged.push(frame);
            true
        };
        for &(frame, at) in &self.native {
            pushed.inside(at, &mut add);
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
