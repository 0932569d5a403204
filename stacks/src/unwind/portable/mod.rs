//! Captures through `backtrace`, for platforms that the fast walker has no port to.
//! Runs in the allocator hook.

mod capturer;

use stackspy_model::Selection;

pub use capturer::{Capturer, Recognised};

/// Marks the point of capture by its own address.
pub struct Registers(#[expect(dead_code, reason = "gives the value an address")] u8);

impl Registers {
    /// The point of capture.
    #[inline(always)]
    pub fn here() -> Self {
        Self(0)
    }

    /// Zeros, since no link to a fiber's parent is kept on this platform.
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

/// A choice of frames in which none is known to count, so every capture is whole.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct CountedFrames;

impl CountedFrames {
    pub(crate) fn none() -> Self {
        Self
    }

    pub(crate) fn of(_: &Selection) -> Self {
        Self
    }
}
