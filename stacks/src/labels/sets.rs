//! Numbers each distinct set of labels, in bounded memory. Only a new set takes the lock.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::{DefaultHashBuilder, HashMap};
use once_cell::race::OnceBox;
use stackspy_model::labels::LabelSet;
use stackspy_process::{ProcessLock, gate};

use super::append_only_map::AppendOnlyMap;
use super::histograms::Histograms;

const MOST_KEYS: usize = 64;
const MOST_VALUES: usize = 256;
const MOST_TEXT_BYTES: usize = 256;
/// The most sets of more than one key.
const MOST_COMBINATIONS: usize = 16_384;
/// The most values beyond [`MOST_VALUES`] that get a set for their weight, over all keys.
const MOST_HEAVY_VALUES: usize = 16_384;
const MOST_SETS: usize = 1 + MOST_KEYS * (MOST_VALUES + 1) + MOST_HEAVY_VALUES + MOST_COMBINATIONS;
const MOST_KEPT_MERGES: usize = 4 * MOST_COMBINATIONS;
/// Stands for a key's values beyond the limit.
const OTHER: &str = "[other]";

/// A set of labels, for the life of the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelId(pub u16);

/// The set that stands for one label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pairing {
    Own(LabelId),
    /// The set of all the key's values that have none of their own.
    Other(LabelId),
}

pub(super) struct Set {
    pub(super) labels: LabelSet,
    pub(super) histograms: Histograms,
}

struct Pair {
    key: Box<str>,
    /// The label's value; `None` for all values beyond the limit.
    value: Option<Box<str>>,
    id: LabelId,
}

struct Merge {
    parts: [LabelId; 2],
    id: LabelId,
}

/// The sets that have a number. A forked child starts this anew, and may then give a set a second
/// number, which does no harm.
#[derive(Default)]
struct NumberedSets {
    ids: HashMap<LabelSet, LabelId>,
    values_of_key: HashMap<Box<str>, usize>,
    heavy_values: usize,
    combinations: usize,
    merges: usize,
}

static SETS: [OnceBox<Set>; MOST_SETS] = [const { OnceBox::new() }; MOST_SETS];
static LAST_ID: AtomicUsize = AtomicUsize::new(0);
static PAIRS: AppendOnlyMap<Pair> = AppendOnlyMap::new();
static MERGES: AppendOnlyMap<Merge> = AppendOnlyMap::new();
static KNOWN: ProcessLock<NumberedSets> = ProcessLock::new();

impl LabelId {
    /// The empty set.
    pub const NONE: Self = Self(0);

    /// The set of one label, whose texts are [within the limit](cut_to_limit).
    #[inline]
    pub(super) fn of(key: &str, value: &str) -> Pairing {
        known_pair(key, value).unwrap_or_else(|| add_pair(key, value))
    }

    /// Gives a value that is beyond its key's limit a set of its own, if any is left.
    pub(super) fn of_heavy(key: &str, value: &str) -> Option<Self> {
        let mut known = KNOWN.lock();
        if let Some(Pairing::Own(id)) = known_pair(key, value) {
            return Some(id);
        }
        known.heavy_values += 1;
        (known.heavy_values <= MOST_HEAVY_VALUES).then(|| known.insert_pair(key, Some(value)))
    }

    /// Whether a key reads `[other]` in this set.
    pub(super) fn is_other(self, key: &str) -> bool {
        self.set().is_some_and(|set| set.labels.get(key) == Some(OTHER))
    }

    /// The labels of both sets. Of two values for a key, the one in `inner` counts.
    #[inline]
    pub(super) fn and(self, inner: Self) -> Self {
        match (self, inner) {
            (Self::NONE, only) | (only, Self::NONE) => only,
            _ => known_merge([self, inner]).unwrap_or_else(|| add_merge([self, inner])),
        }
    }

    /// The keys and values.
    pub fn labels(self) -> LabelSet {
        self.set().map(|set| set.labels.clone()).unwrap_or_default()
    }

    #[inline]
    pub(super) fn set(self) -> Option<&'static Set> {
        SETS.get(usize::from(self.0))?.get()
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (1..=LAST_ID.load(Relaxed) as u16).map(Self)
    }
}

#[inline]
pub(super) fn cut_to_limit(text: &str) -> &str {
    &text[..text.floor_char_boundary(MOST_TEXT_BYTES)]
}

#[inline]
pub(super) fn hash_of(value: impl Hash) -> u64 {
    static HASHER: OnceBox<DefaultHashBuilder> = OnceBox::new();
    let new = || {
        let _own_work = gate::own_work();
        HASHER.get_or_init(Box::default)
    };
    HASHER.get().unwrap_or_else(new).hash_one(value)
}

#[inline]
fn known_pair(key: &str, value: &str) -> Option<Pairing> {
    let find = |value: Option<&str>| {
        let is_same = |pair: &Pair| *pair.key == *key && pair.value.as_deref() == value;
        PAIRS.find(hash_of((key, value)), is_same).map(|pair| pair.id)
    };
    find(Some(value)).map(Pairing::Own).or_else(|| find(None).map(Pairing::Other))
}

#[cold]
fn add_pair(key: &str, value: &str) -> Pairing {
    let mut known = KNOWN.lock();
    if let Some(id) = known_pair(key, value) {
        return id;
    }
    if known.values_of_key.len() >= MOST_KEYS && !known.values_of_key.contains_key(key) {
        return Pairing::Own(LabelId::NONE);
    }
    let values = known.values_of_key.entry(key.into()).or_default();
    *values += 1;
    if *values <= MOST_VALUES {
        Pairing::Own(known.insert_pair(key, Some(value)))
    } else {
        Pairing::Other(known.insert_pair(key, None))
    }
}

#[inline]
fn merge_hash([outer, inner]: [LabelId; 2]) -> u64 {
    u64::from(outer.0) * 263 + u64::from(inner.0)
}

#[inline]
fn known_merge(parts: [LabelId; 2]) -> Option<LabelId> {
    MERGES.find(merge_hash(parts), |merge| merge.parts == parts).map(|merge| merge.id)
}

/// Numbers the union of two sets. Beyond the limit on combinations, the inner labels stand alone.
#[cold]
fn add_merge(parts: [LabelId; 2]) -> LabelId {
    let mut known = KNOWN.lock();
    if let Some(id) = known_merge(parts) {
        return id;
    }
    let [outer, inner] = parts.map(LabelId::labels);
    let both: LabelSet = outer.pairs().chain(inner.pairs()).collect();
    let id = match known.ids.get(&both) {
        Some(&id) => id,
        None if known.combinations >= MOST_COMBINATIONS => parts[1],
        None => {
            known.combinations += 1;
            known.id_of(both)
        }
    };
    if known.merges < MOST_KEPT_MERGES {
        known.merges += 1;
        MERGES.insert(merge_hash(parts), Merge { parts, id });
    }
    id
}

impl NumberedSets {
    fn insert_pair(&mut self, key: &str, value: Option<&str>) -> LabelId {
        let id = self.id_of([(key, value.unwrap_or(OTHER))].into_iter().collect());
        PAIRS.insert(
            hash_of((key, value)),
            Pair { key: key.into(), value: value.map(Box::from), id },
        );
        id
    }

    fn id_of(&mut self, labels: LabelSet) -> LabelId {
        if let Some(&id) = self.ids.get(&labels) {
            return id;
        }
        let next = LAST_ID.load(Relaxed) + 1;
        let Some(place) = SETS.get(next) else { return LabelId::NONE };
        LAST_ID.store(next, Relaxed);
        self.ids.insert(labels.clone(), LabelId(next as u16));
        let _ = place.set(Box::new(Set { labels, histograms: Histograms::default() }));
        LabelId(next as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::labels::ActiveLabels;

    fn id_of(key: &str, value: &str) -> LabelId {
        ActiveLabels::of(key, value).id()
    }

    #[test]
    fn values_beyond_the_limit_share_one_set_and_earlier_ones_keep_theirs() {
        let of_user = |number: usize| id_of("user", &number.to_string());
        let ids: Vec<LabelId> = (0..MOST_VALUES + 50).map(of_user).collect();
        assert_eq!(ids[MOST_VALUES - 1].labels().get("user"), Some("255"));
        assert_eq!(ids[MOST_VALUES].labels().get("user"), Some(OTHER));
        assert!(ids[MOST_VALUES..].iter().all(|&id| id == ids[MOST_VALUES]));
        assert_eq!(of_user(7), ids[7]);
    }

    #[test]
    fn the_order_of_keys_makes_no_difference_and_the_inner_value_wins() {
        let [a, b, later_a] = [("a", "1"), ("b", "2"), ("a", "3")].map(|(k, v)| id_of(k, v));
        assert_eq!(a.and(b), b.and(a));
        let labels = a.and(b).and(later_a).labels();
        assert_eq!(labels.pairs().collect::<Vec<_>>(), [("a", "3"), ("b", "2")]);
    }

    #[test]
    fn a_long_value_is_cut_between_characters() {
        let labels = id_of("long", &"€".repeat(1000)).labels();
        assert_eq!(labels.get("long"), Some("€".repeat(MOST_TEXT_BYTES / 3).as_str()));
    }
}
