//! The labels that a thread or future is inside. Runs in the signal handler and the allocator hook.

use super::candidates::{self, Ticket, Weight};
use super::sets::{LabelId, Pairing, cut_to_limit};

/// A set of labels. If one of them reads `[other]`, its true value comes along as a
/// candidate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ActiveLabels(u64);

impl ActiveLabels {
    /// No labels.
    pub const NONE: Self = Self(0);
    /// The low bits of a word that the labels take.
    pub const BITS: u32 = u16::BITS + Ticket::BITS;

    #[inline(always)]
    pub(super) fn new(id: LabelId, ticket: Ticket) -> Self {
        Self(u64::from(ticket.0) << u16::BITS | u64::from(id.0))
    }

    /// One label.
    #[inline]
    pub(super) fn of(key: &str, value: &str) -> Self {
        let [key, value] = [key, value].map(cut_to_limit);
        match LabelId::of(key, value) {
            Pairing::Own(id) => Self::new(id, Ticket::NONE),
            Pairing::Other(id) => Self::new(id, candidates::enter(key, value)),
        }
    }

    /// The labels in the low bits of a word.
    #[inline(always)]
    pub fn from_word(word: u64) -> Self {
        Self(word & ((1 << Self::BITS) - 1))
    }

    /// The labels as a word.
    #[inline(always)]
    pub fn word(self) -> u64 {
        self.0
    }

    /// The set, in which a candidate reads `[other]`.
    #[inline(always)]
    pub fn id(self) -> LabelId {
        LabelId(self.0 as u16)
    }

    #[inline(always)]
    pub(super) fn ticket(self) -> Ticket {
        Ticket((self.0 >> u16::BITS) as u32)
    }

    /// Whether work under these labels has to be [weighed](Self::weigh).
    #[inline(always)]
    pub fn has_candidate(self) -> bool {
        self.0 >> u16::BITS != 0
    }

    /// The labels of both. Of two values for a key, and of two candidates, the inner one counts.
    #[inline(always)]
    pub(super) fn and(self, inner: Self) -> Self {
        match (self, inner) {
            (Self::NONE, only) | (only, Self::NONE) => only,
            _ => {
                let with_candidate = if inner.has_candidate() { inner } else { self };
                Self::new(self.id().and(inner.id()), with_candidate.ticket())
            }
        }
    }

    /// The set to count some work under. A candidate is credited with the work, and has a set of its
    /// own once it is heavy. That takes a lock, so a signal handler must not call this.
    #[inline]
    pub fn weigh(self, work: Weight) -> LabelId {
        if self.has_candidate() {
            candidates::weigh(self.id(), self.ticket(), work)
        } else {
            self.id()
        }
    }
}
