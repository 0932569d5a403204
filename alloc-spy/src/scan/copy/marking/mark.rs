//! What the scan keeps for each block.

/// How surely a pointer owns its block, the surest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::scan::copy) enum Trust {
    /// An element of a container that is in use, or a field that is a container.
    Element,
    /// A field of a static or of a structure.
    Field,
    /// A local of a frame or of a task, which may have been moved from.
    Local,
    /// An element of an array of which any part may be stale, as in a ring buffer.
    Slot,
    /// A pointer into the middle of a block, or one without its container.
    Borrow,
    /// A word of memory that may well be unused.
    Doubtful,
}

/// What is known of a block: the best pointer to it so far, and flags.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark(pub(super) u64);

impl Mark {
    pub(super) const IS_HELD: u64 = 1 << 63;
    /// The best pointer is a container's.
    pub(super) const HAS_CONTAINER: u64 = 1 << 62;
    /// Another pointer does not say which elements are in use, or says otherwise. A container's length is
    /// too low while it is being filled or drained.
    pub(super) const IS_DISPUTED: u64 = 1 << 61;
    /// Nothing follows the container's other elements, unless it comes to be disputed.
    pub(super) const IS_SETTLED: u64 = 1 << 60;
    pub(super) const IS_SHARED: u64 = 1 << 59;
    const TRUST_SHIFT: u32 = 52;
    const FLAGS: u64 = u64::MAX << 56;

    /// The mark of a block that has found a better pointer, in `slot`.
    #[inline(always)]
    pub(super) fn with_pointer(self, slot: usize, trust: Trust, has_container: bool) -> Self {
        let flags =
            self.0 & Self::IS_DISPUTED | if has_container { Self::HAS_CONTAINER } else { 0 };
        Self(flags | (trust as u64) << Self::TRUST_SHIFT | slot as u64)
    }

    #[inline(always)]
    pub(super) fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// The address of the best pointer; 0 if there is none.
    #[inline(always)]
    pub(super) fn slot(self) -> usize {
        (self.0 & ((1 << Self::TRUST_SHIFT) - 1)) as usize
    }

    #[inline(always)]
    pub(super) fn trust(self) -> u64 {
        (self.0 & !Self::FLAGS) >> Self::TRUST_SHIFT
    }

    #[inline(always)]
    pub(super) fn is_beaten_by(self, trust: Trust) -> bool {
        self.slot() == 0 || (trust as u64) < self.trust()
    }
}
