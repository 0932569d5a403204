//! Finds the heavy ones among the values that are beyond their key's limit. Runs in the allocator
//! hook.
//!
//! Such a value reads `[other]`, and waits here as a candidate while instruments credit it with what
//! they record. Once it has a set share of all that went to `[other]`, it gets a set of its own.
//! Each such value raises the bar for the next, so their number grows only with the logarithm of
//! the work. A new candidate takes the place of the lightest one near it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use stackspy_process::ProcessLock;

use super::sets::{LabelId, hash_of};

const GROUP_BITS: u32 = 8;
const GROUPS: usize = 1 << GROUP_BITS;
const CANDIDATES_IN_GROUP: usize = 4;
/// A value is heavy from one part in this many on.
const PARTS_OF_OTHER: u64 = 256;
const KINDS: usize = 4;
/// The least of each kind of weight that is heavy: 64 KiB, and about a millisecond.
const LEAST_HEAVY: [u64; KINDS] = [64 << 10, 1_000_000, 1_000_000, 2_000_000];

/// Some work under a label. A value that is heavy by any kind gets its set.
#[derive(Clone, Copy)]
pub enum Weight {
    /// Bytes allocated.
    Bytes(u64),
    /// Nanoseconds on a processor.
    Running(u64),
    /// Nanoseconds in which a thread was blocked.
    Waiting(u64),
    /// The ticks of a whole entry.
    Entry(u64),
}

impl Weight {
    fn kind_and_amount(self) -> (usize, u64) {
        match self {
            Self::Bytes(amount) => (0, amount),
            Self::Running(amount) => (1, amount),
            Self::Waiting(amount) => (2, amount),
            Self::Entry(amount) => (3, amount),
        }
    }
}

/// A candidate's group, and above it a serial number that is not 0.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Ticket(pub(super) u32);

impl Ticket {
    pub(super) const NONE: Self = Self(0);
    pub(super) const BITS: u32 = 28;
}

#[derive(Default)]
struct Candidate {
    ticket: Ticket,
    key: String,
    value: String,
    weights: [u64; KINDS],
    /// The value's own set, once it has one.
    own: Option<LabelId>,
}

static CANDIDATES: [ProcessLock<[Candidate; CANDIDATES_IN_GROUP]>; GROUPS] =
    [const { ProcessLock::new() }; GROUPS];
/// The tickets that each group has issued. A forked child goes on from its parent's.
static ISSUED: [AtomicU32; GROUPS] = [const { AtomicU32::new(0) }; GROUPS];
/// All that has been counted under `[other]`, by kind.
static OTHER_WEIGHTS: [AtomicU64; KINDS] = [const { AtomicU64::new(0) }; KINDS];

impl Candidate {
    /// The candidate's largest share of `[other]`, and then how new it is.
    fn rank(&self) -> (u128, u32) {
        let share = |(&weight, all): (&u64, &AtomicU64)| {
            (u128::from(weight) << 64) / u128::from(all.load(Relaxed).max(1))
        };
        (self.weights.iter().zip(&OTHER_WEIGHTS).map(share).max().unwrap_or(0), self.ticket.0)
    }
}

/// The ticket of a value, which becomes a candidate unless it is one.
#[cold]
pub(super) fn enter(key: &str, value: &str) -> Ticket {
    let group = hash_of((key, value)) as usize % GROUPS;
    let mut candidates = CANDIDATES[group].lock();
    let is_this = |it: &&Candidate| it.ticket != Ticket::NONE && it.value == value && it.key == key;
    if let Some(known) = candidates.iter().find(is_this) {
        return known.ticket;
    }
    let serial = ISSUED[group].fetch_add(1, Relaxed) % ((1 << (Ticket::BITS - GROUP_BITS)) - 1) + 1;
    let ticket = Ticket(serial << GROUP_BITS | group as u32);
    if let Some(lightest) = candidates.iter_mut().min_by_key(|candidate| candidate.rank()) {
        key.clone_into(&mut lightest.key);
        value.clone_into(&mut lightest.value);
        (lightest.ticket, lightest.weights, lightest.own) = (ticket, [0; KINDS], None);
    }
    ticket
}

/// Credits a candidate with some work. Returns `labels`, with the candidate's value in the place of
/// `[other]` if that is heavy.
#[cold]
pub(super) fn weigh(labels: LabelId, ticket: Ticket, work: Weight) -> LabelId {
    let (kind, amount) = work.kind_and_amount();
    let mut candidates = CANDIDATES[ticket.0 as usize % GROUPS].lock();
    let Some(candidate) = candidates.iter_mut().find(|candidate| candidate.ticket == ticket) else {
        OTHER_WEIGHTS[kind].fetch_add(amount, Relaxed);
        return labels;
    };
    // An inner label may have given the key another value.
    if !labels.is_other(&candidate.key) {
        return labels;
    }
    candidate.weights[kind] = candidate.weights[kind].saturating_add(amount);
    if candidate.own.is_none() {
        let all = OTHER_WEIGHTS[kind].fetch_add(amount, Relaxed);
        if candidate.weights[kind] >= LEAST_HEAVY[kind].max(all / PARTS_OF_OTHER) {
            candidate.own = LabelId::of_heavy(&candidate.key, &candidate.value);
        }
    }
    candidate.own.map_or(labels, |own| labels.and(own))
}
