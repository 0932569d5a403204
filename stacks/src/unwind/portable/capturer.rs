//! Captures whole stacks with `backtrace`. Runs in the allocator hook.

use super::Registers;
use crate::unwind::walked::Walked;
use crate::unwind::{Depth, Memo, fallback};
use crate::{Fingerprint, Fingerprinter, RawFrame, guest};

/// A stack that has been recognised, of which this capturer has none.
pub enum Recognised {}

impl Recognised {
    /// What was remembered for the stack.
    pub fn memo(&self) -> &Memo {
        match *self {}
    }

    /// Makes the stack the last one.
    pub fn accept(self) {}
}

/// Captures whole stacks, whatever the depth.
#[derive(Default)]
pub struct Capturer(Walked);

impl Capturer {
    /// Does nothing, since this capturer keeps nothing about its thread.
    ///
    /// # Safety
    /// The call is always sound here, and unsafe only to match the other platforms.
    pub unsafe fn move_to_this_thread(&mut self) {}

    /// Does nothing, since this capturer always captures whole stacks.
    pub fn set_depth(&mut self, _: Depth) -> Depth {
        Depth::whole()
    }

    /// Captures the callers of the function that owns `registers`, with the pushed guest frames.
    pub fn capture(&mut self, registers: &Registers) -> Fingerprint {
        fallback::capture(std::ptr::from_ref(registers).addr(), &mut self.0, RawFrame::absolute);
        guest::with_pushed(|pushed| self.0.merge(pushed));
        self.0.fingerprint(Fingerprinter::of_process())
    }

    /// Does what [`capture`](Self::capture) does.
    #[inline(always)]
    pub fn capture_inside_runtime(&mut self, registers: &Registers) -> Fingerprint {
        self.capture(registers)
    }

    /// Always `None`, since this capturer recognises no stack.
    pub fn recognise(&mut self, _: &Registers, _: u64) -> Option<Recognised> {
        None
    }

    /// Does nothing.
    pub fn remember(&mut self, _: Memo) {}

    /// The frames of the last capture, innermost first.
    pub fn frames(&mut self) -> &[RawFrame] {
        self.0.frames()
    }
}
