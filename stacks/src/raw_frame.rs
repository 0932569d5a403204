//! Frames as they are captured: one word each. Runs in the signal handler and the allocator hook.

use stackspy_report::Limit;
use stackspy_report::selection::Selection;

/// A note in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Mark {
    /// Outer frames were left out because of a limit.
    Cut,
    /// The walk met code without usable unwind tables, or a stack that it does not know.
    Gap,
    /// Stands for all stacks beyond the cap on distinct ones.
    Overflow,
    /// Too little of the thread's stack was left to walk it safely.
    NoRoom,
}

impl Mark {
    const ALL: [Self; 4] = [Self::Cut, Self::Gap, Self::Overflow, Self::NoRoom];

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Cut => "stack cut",
            Self::Gap => "callers unknown",
            Self::Overflow => "too many distinct stacks",
            Self::NoRoom => "stack nearly full",
        }
    }
}

/// A frame before it is named: 16 bits tell the module or kind, and 48 the place.
///
/// Places are relative to their module, so they stay true when it is unloaded or loaded elsewhere.
/// For a return address, the place is one byte before it, inside the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct RawFrame(pub u64);

/// What a [`RawFrame`] holds.
pub(crate) enum Decoded {
    /// Code outside the known modules.
    Absolute(usize),
    InModule {
        module: u16,
        offset: u64,
    },
    Mark(Mark),
}

const PLACE_BITS: u32 = 48;
const PLACE_MASK: u64 = (1 << PLACE_BITS) - 1;
const ABSOLUTE: u16 = 0;
const MARK: u16 = u16::MAX;

impl RawFrame {
    const fn new(kind: u16, place: u64) -> Self {
        Self((kind as u64) << PLACE_BITS | place & PLACE_MASK)
    }

    /// A note.
    pub const fn mark(mark: Mark) -> Self {
        Self::new(MARK, mark as u64)
    }

    /// Code outside the known modules.
    pub fn absolute(address: usize) -> Self {
        Self::new(ABSOLUTE, address as u64)
    }

    /// Code in the module with this index.
    pub fn in_module(module: u16, offset: u64) -> Self {
        Self::new(module + 1, offset)
    }

    /// The frames as plain words, which hash and compare in bulk.
    #[inline(always)]
    pub fn words(frames: &[Self]) -> &[u64] {
        // SAFETY: The type is a transparent wrapper of `u64`.
        unsafe { std::slice::from_raw_parts(frames.as_ptr().cast(), frames.len()) }
    }

    pub(crate) fn decode(self) -> Decoded {
        let place = self.0 & PLACE_MASK;
        match (self.0 >> PLACE_BITS) as u16 {
            ABSOLUTE => Decoded::Absolute(place as usize),
            MARK => Decoded::Mark(Mark::ALL[place as usize]),
            kind => Decoded::InModule { module: kind - 1, offset: place },
        }
    }
}

/// The physical frames of a native stack, innermost first.
#[derive(Clone, Debug, Default)]
pub struct NativeStack {
    /// The frames, perhaps ending in a mark.
    pub frames: Vec<RawFrame>,
    /// For each frame, how far its stack pointer lay above the point of capture.
    pub heights: Vec<u32>,
}

impl NativeStack {
    /// The most physical frames that an allocation's stack keeps.
    pub const MOST_FRAMES: usize = 2048;

    pub(crate) fn clear(&mut self) {
        self.frames.clear();
        self.heights.clear();
    }

    /// Adds a frame, or the mark of a cut if the stack is full. Says whether there was room.
    pub(crate) fn push(&mut self, frame: RawFrame, height: usize) -> bool {
        let has_room = self.frames.len() < Self::MOST_FRAMES;
        self.frames.push(if has_room { frame } else { RawFrame::mark(Mark::Cut) });
        self.heights.push(u32::try_from(height).unwrap_or(u32::MAX));
        has_room
    }
}

/// How far an allocation's stack must be walked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Depth {
    /// To the thread's root.
    Whole,
    /// Until the frames certainly fill a context.
    Context(Selection),
}

impl Depth {
    /// The depth that a report with these settings needs.
    pub fn of(selection: &Selection) -> Self {
        match selection.context_size {
            Some(Limit::All) => Self::Whole,
            _ => Self::Context(selection.clone()),
        }
    }

    /// A depth that serves both.
    pub fn deeper<'a>(&'a self, other: &'a Self) -> &'a Self {
        let (Self::Context(a), Self::Context(b)) = (self, other) else { return &Self::Whole };
        if (a.exclude_library, &a.exclude, &a.focus) != (b.exclude_library, &b.exclude, &b.focus) {
            &Self::Whole
        } else if a.size() >= b.size() {
            self
        } else {
            other
        }
    }
}
