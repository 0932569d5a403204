//! Captures through `backtrace`, for platforms that the fast walker has no port to.
//! Runs in the allocator hook.

use stackspy_report::settings::selection::Selection;

use super::walked::Walked;
use super::{Depth, Memo, fallback};
use crate::{Fingerprint, Fingerprinter, RawFrame, guest};

/// Marks the point of capture by its own address.
pub struct Registers(#[expect(dead_code, reason = "gives the value an address")] u8);

impl Registers {
    /// The point of capture.
    #[inline(always)]
    pub fn here() -> Self {
        Self(0)
    }

    /// No link to a fiber's parent is kept here.
    pub(crate) fn words(self) -> [usize; 3] {
        [0; 3]
    }

    pub(crate) fn from_words(_: [usize; 3]) -> Self {
        Self(0)
    }
}

/// Roughly the stack pointer of the calling function.
#[inline(always)]
pub fn stack_pointer() -> usize {
    let local = 0u8;
    std::hint::black_box(&raw const local).addr()
}

/// No frame is known to count here, so every capture is whole.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct CountedFrames;

impl CountedFrames {
    pub(super) fn none() -> Self {
        Self
    }

    pub(super) fn of(_: &Selection) -> Self {
        Self
    }
}

/// Captures whole stacks, whatever the depth.
#[derive(Default)]
pub struct Capturer(Walked);

impl Capturer {
    /// Nothing depends on the thread here.
    ///
    /// # Safety
    /// It is always sound here, and unsafe only to match the other platforms.
    pub unsafe fn move_to_this_thread(&mut self) {}

    /// Nothing depends on the depth here.
    pub fn set_depth(&mut self, _: Depth) {}

    /// Captures the callers of the function that owns `registers`, with the pushed guest frames.
    pub fn capture(&mut self, registers: &Registers) -> Fingerprint {
        fallback::capture(std::ptr::from_ref(registers).addr(), &mut self.0, RawFrame::absolute);
        guest::with_pushed(|pushed| self.0.merge(pushed));
        self.0.fingerprint(Fingerprinter::of_process())
    }

    /// The same.
    #[inline(always)]
    pub fn capture_inside_runtime(&mut self, registers: &Registers) -> Fingerprint {
        self.capture(registers)
    }

    /// No stack is recognised here.
    pub fn recognise(&mut self, _: &Registers, _: u64) -> Option<usize> {
        None
    }

    /// Does nothing.
    pub fn remember(&mut self, _: Memo) {}

    /// The frames of the last capture, innermost first.
    pub fn frames(&mut self) -> &[RawFrame] {
        self.0.frames()
    }
}
