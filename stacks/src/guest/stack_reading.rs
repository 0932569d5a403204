//! What a runtime's reader gives its frames to. Runs in the signal handler and the allocator hook.

use std::fmt;

use super::GuestFrame;
use crate::{Mark, RawFrame};

/// What a stack is read for.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// An allocation, or ordinary code.
    Call,
    /// A block has just moved from the first address to the second.
    Resize(usize, usize),
    /// A signal, with whether its walk has met registered code.
    Signal(bool),
}

/// Takes a runtime's frames. See [`DeferredStack::with_reader`](super::DeferredStack::with_reader).
pub struct StackReading<'a> {
    /// The frames so far. The vector never grows, since a signal handler may be filling it.
    pub(super) frames: &'a mut Vec<RawFrame>,
    pub(super) wanted: usize,
    pub(super) has_native_call: bool,
    pub(super) entered_at: usize,
    pub(super) occasion: Occasion,
}

impl StackReading<'_> {
    /// Adds the next frame, innermost first. Says whether more are wanted.
    #[inline]
    pub fn push(&mut self, GuestFrame(frame): GuestFrame) -> bool {
        if frame.is_native_call() || self.wanted == 0 || self.room() < 2 {
            return self.push_uncounted(frame);
        }
        self.frames.push(frame);
        self.wanted -= 1;
        // Native calls are matched from the outermost on, so a stack that has one is needed whole.
        self.wanted > 0 || self.has_native_call
    }

    #[inline]
    fn room(&self) -> usize {
        self.frames.capacity() - self.frames.len()
    }

    #[cold]
    fn push_uncounted(&mut self, frame: RawFrame) -> bool {
        if self.room() < 2 {
            self.frames.extend((self.room() == 1).then_some(RawFrame::mark(Mark::Cut)));
            return false;
        }
        if frame.is_native_call() {
            self.frames.push(frame);
            self.has_native_call |= self.wanted > 0;
        }
        self.wanted > 0 || self.has_native_call
    }

    /// Gives any address on the native stack of the runtime's innermost entry. It orders runtimes
    /// that have called one another.
    #[inline]
    pub fn entered_at(&mut self, stack_address: usize) {
        self.entered_at = stack_address;
    }

    /// Whether this is a signal handler, which may have interrupted any instruction.
    #[inline]
    pub fn is_in_signal(&self) -> bool {
        matches!(self.occasion, Occasion::Signal(_))
    }

    /// Whether a signal's walk has ended before it found any
    /// [`GeneratedCode`](super::GeneratedCode). A runtime that knows it is running such code can
    /// then name that itself.
    #[inline]
    pub fn lacks_generated_frames(&self) -> bool {
        matches!(self.occasion, Occasion::Signal(false))
    }

    /// Inside `realloc`: the old address of the block, which is freed, and the new one. The block
    /// may be the guest's own stack.
    #[inline]
    pub fn moved_block(&self) -> Option<(usize, usize)> {
        let Occasion::Resize(old, new) = self.occasion else { return None };
        Some((old, new))
    }
}

impl fmt::Debug for StackReading<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StackReading").field("wanted", &self.wanted).finish_non_exhaustive()
    }
}
