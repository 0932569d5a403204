//! Frames as they are captured: one word each. Runs in the signal handler and the allocator hook.

use stackspy_model::FrameData;

use crate::guest::{self, Interned};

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
    /// A thread waited where its stack could not be read.
    WaitUnknown,
    /// Stands for time that the clocks counted and no sample could place.
    NotSampled,
    /// Parts a deferred runtime's frames from the native ones, among which they are yet to be put.
    Supplied,
    /// A deferred runtime is yet to supply its frames.
    GuestWaiting,
    /// A deferred runtime never supplied its frames.
    GuestUnknown,
    /// Generated code without frames. Reports leave it out.
    Trampoline,
    /// A future was woken, and not yet polled.
    Worker,
    /// A future was wrapped, and not yet polled.
    FirstPoll,
    /// A future is suspended, and nothing has its waker.
    NoWaker,
    /// A future is being polled.
    InPoll,
}

impl Mark {
    const ALL: [Self; 13] = {
        use Mark::*;
        [
            Cut,
            Gap,
            Overflow,
            WaitUnknown,
            NotSampled,
            Supplied,
            GuestWaiting,
            GuestUnknown,
            Trampoline,
            Worker,
            FirstPoll,
            NoWaker,
            InPoll,
        ]
    };

    pub(crate) fn text(self) -> &'static str {
        match self {
            Self::Cut => "stack cut",
            Self::Gap => "callers unknown",
            Self::Overflow => "too many distinct stacks",
            Self::WaitUnknown => "waiting, stack unknown",
            Self::Trampoline => "trampoline",
            Self::Worker => "waiting for a worker",
            Self::FirstPoll => "before the first poll",
            Self::NoWaker => "nothing can wake it",
            Self::InPoll => "being polled",
            Self::NotSampled => "time not sampled",
            Self::Supplied | Self::GuestWaiting | Self::GuestUnknown => "guest stack unknown",
        }
    }
}

/// A frame before it is named: 16 bits tell the module or kind, and 48 the place.
///
/// Places are relative to their module, so they stay true when it is unloaded or loaded elsewhere.
/// For a return address, the place is one byte before it, inside the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct RawFrame(u64);

/// What a [`RawFrame`] holds.
pub(crate) enum Decoded {
    /// Code outside the known modules.
    Absolute(usize),
    InModule {
        module: u16,
        offset: u64,
    },
    Mark(Mark),
    Guest(Box<FrameData>),
    /// The address of the native function that a guest called.
    NativeCall(usize),
    UnknownNativeCall,
}

const PLACE_BITS: u32 = 48;
const PLACE_MASK: u64 = (1 << PLACE_BITS) - 1;
const ABSOLUTE: u16 = 0;
/// The kind of a word that is no frame: its place is the index of a frame in the store.
const LINK: u16 = 0x7ffe;
const MARK: u16 = 0x7fff;
/// With this bit, the low byte is the tier, and the place is a line above the index of an
/// [`Interned`].
const GUEST: u16 = 0x8000;
const HAS_TIER: u16 = 0x100;
const INLINED: u16 = 0x200;
const HAS_INLINED: u16 = 0x400;
const NATIVE_CALL: u16 = 0x800;
const FROM_HOOK: u16 = 0x1000;
const INDEX_BITS: u32 = 26;
const INDEX_MASK: u64 = (1 << INDEX_BITS) - 1;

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
    #[inline]
    pub fn in_module(module: u16, offset: u64) -> Self {
        Self::new((module % (LINK - 1)) + 1, offset)
    }

    /// The frame's offset, if it is in the module with this index.
    pub fn offset_in(self, module: u16) -> Option<u64> {
        Some(self.0 & PLACE_MASK).filter(|&offset| Self::in_module(module, offset) == self)
    }

    pub(crate) fn link(index: u32) -> Self {
        Self::new(LINK, index.into())
    }

    #[inline]
    pub(crate) fn as_link(self) -> Option<u32> {
        (self.kind() == LINK).then_some(self.0 as u32)
    }

    pub(crate) fn guest(index: usize, is_native_call: bool) -> Self {
        let kind = if is_native_call { GUEST | NATIVE_CALL } else { GUEST };
        Self::new(kind, (index as u64).min(INDEX_MASK))
    }

    /// This guest frame at a line. A line that does not fit is left out.
    #[inline(always)]
    pub(crate) fn at_line(self, line: u32) -> Self {
        let line = if line >> (PLACE_BITS - INDEX_BITS) == 0 { line } else { 0 };
        Self::new(self.kind(), u64::from(line) << INDEX_BITS | self.0 & INDEX_MASK)
    }

    #[inline(always)]
    fn kind(self) -> u16 {
        (self.0 >> PLACE_BITS) as u16
    }

    /// This guest frame in a tier.
    #[inline(always)]
    pub(crate) fn with_tier(self, tier: u8) -> Self {
        Self::new(self.kind() & !0xff | HAS_TIER | u16::from(tier), self.0)
    }

    /// This guest frame, known to be inlined or known not to be.
    #[inline(always)]
    pub(crate) fn with_inlined(self, inlined: bool) -> Self {
        Self::new(self.kind() & !INLINED | HAS_INLINED | if inlined { INLINED } else { 0 }, self.0)
    }

    #[inline(always)]
    pub(crate) fn is_native_call(self) -> bool {
        self.kind() & (GUEST | NATIVE_CALL) == GUEST | NATIVE_CALL
    }

    /// This guest frame, marked as pushed from a hook.
    #[inline(always)]
    pub(crate) fn pushed_by_hook(self) -> Self {
        Self::new(self.kind() | FROM_HOOK, self.0)
    }

    #[inline(always)]
    pub(crate) fn is_pushed_by_hook(self) -> bool {
        self.kind() & (GUEST | FROM_HOOK) == GUEST | FROM_HOOK
    }

    /// Whether the frame is code outside the known modules.
    pub fn is_absolute(self) -> bool {
        self.kind() == ABSOLUTE
    }

    /// Whether a frame that a walk has found is code that a runtime has registered.
    pub fn is_generated(self) -> bool {
        self.kind() & GUEST != 0 || self == Self::mark(Mark::Trampoline)
    }

    /// The frame as a word.
    #[inline(always)]
    pub fn word(self) -> u64 {
        self.0
    }

    /// # Safety
    /// `word` must come from [`word`](Self::word) in this process.
    #[inline(always)]
    pub unsafe fn from_word(word: u64) -> Self {
        Self(word)
    }

    /// The mark, if the frame is one.
    pub(crate) fn as_mark(self) -> Option<Mark> {
        (self.kind() == MARK).then(|| Mark::ALL[(self.0 & PLACE_MASK) as usize])
    }

    /// What the word holds. Decoding a guest frame takes a lock.
    pub(crate) fn decode(self) -> Decoded {
        let place = self.0 & PLACE_MASK;
        match self.kind() {
            ABSOLUTE => Decoded::Absolute(place as usize),
            MARK => Decoded::Mark(Mark::ALL[place as usize]),
            kind @ GUEST.. => match &*guest::interned((place & INDEX_MASK) as usize) {
                Interned::NativeCall(address) => Decoded::NativeCall(*address),
                Interned::UnknownNativeCall => Decoded::UnknownNativeCall,
                Interned::Frame(data) => Decoded::Guest(Box::new(FrameData {
                    tier: (kind & HAS_TIER != 0).then_some(kind as u8),
                    inlined: (kind & HAS_INLINED != 0).then_some(kind & INLINED != 0),
                    ..data.at_line((place >> INDEX_BITS) as u32)
                })),
            },
            kind => Decoded::InModule { module: kind - 1, offset: place },
        }
    }
}
