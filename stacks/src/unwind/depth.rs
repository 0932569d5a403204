//! How far the stack of an allocation is captured. [`Depth::deeper`] runs in the allocator hook.

use stackspy_model::Selection;

use super::CountedFrames;

/// How far a capture must reach to serve some scopes.
#[derive(Clone, PartialEq, Eq)]
pub struct Depth {
    /// Tells which native frames count toward a context.
    pub(super) counted: CountedFrames,
    /// How many counted native frames fill a context.
    pub(super) native_frames: usize,
    /// How many guest frames certainly fill a context.
    pub(super) guest_frames: usize,
}

impl Depth {
    /// A depth that reaches the thread's root. Call this once before arming any hook, since it
    /// prepares the walker.
    pub fn whole() -> Self {
        Self { counted: CountedFrames::none(), native_frames: usize::MAX, guest_frames: usize::MAX }
    }

    /// A depth at which the frames certainly fill a context. If the report may hide some guest
    /// frames, a stack that has any is captured whole.
    pub fn context(selection: &Selection, every_guest_frame_counts: bool) -> Self {
        match selection.size() {
            usize::MAX => Self::whole(),
            size => Self {
                counted: CountedFrames::of(selection),
                native_frames: size,
                guest_frames: if every_guest_frame_counts { size } else { usize::MAX },
            },
        }
    }

    /// Whether the depth reaches the thread's root.
    #[inline(always)]
    pub fn is_whole(&self) -> bool {
        self.native_frames == usize::MAX
    }

    /// The guest frames that the depth needs.
    pub fn guest_frames(&self) -> usize {
        self.guest_frames
    }

    /// A depth that serves this one and `other`.
    #[must_use]
    pub fn deeper(self, other: Self) -> Self {
        if self.counted != other.counted {
            return Self::whole();
        }
        Self {
            native_frames: self.native_frames.max(other.native_frames),
            guest_frames: self.guest_frames.max(other.guest_frames),
            ..self
        }
    }
}
