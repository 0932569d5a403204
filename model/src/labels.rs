//! The labels that work was done under, and how often and how long each was entered.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::sum::SaturatingSum;
use crate::{Kind, Metric, Values};

/// The key of the label that tells the processes of one `stackspy run` apart.
pub const PROCESS: &str = "process";
/// The key of the label that has the name of each such process's program.
pub const PROGRAM: &str = "program";

/// Keys with their values, sorted by key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")
)]
pub struct LabelSet(Option<Arc<BTreeMap<String, String>>>);

impl From<BTreeMap<String, String>> for LabelSet {
    fn from(pairs: BTreeMap<String, String>) -> Self {
        Self((!pairs.is_empty()).then(|| Arc::new(pairs)))
    }
}

impl From<LabelSet> for BTreeMap<String, String> {
    fn from(labels: LabelSet) -> Self {
        labels.0.map(Arc::unwrap_or_clone).unwrap_or_default()
    }
}

impl LabelSet {
    /// The value of a key.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.as_ref()?.get(key).map(String::as_str)
    }

    /// Each key with its value.
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.iter().flat_map(|pairs| pairs.iter());
        pairs.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Whether the set has no key.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl<Text: Into<String>> FromIterator<(Text, Text)> for LabelSet {
    fn from_iter<I: IntoIterator<Item = (Text, Text)>>(pairs: I) -> Self {
        let pairs: BTreeMap<_, _> =
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.into()
    }
}

/// The finished entries into one set of labels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entries {
    /// How many entries took about each number of nanoseconds.
    pub by_elapsed: BTreeMap<u64, u64>,
    /// The nanoseconds that the entries which were futures spent between polls.
    pub suspended: u64,
}

impl Entries {
    /// How many entries there were.
    pub fn count(&self) -> u64 {
        self.by_elapsed.values().copied().saturating_sum()
    }

    /// The nanoseconds that this many percent of the entries took at most.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (u128::from(self.count()) * u128::from(percent)).div_ceil(100);
        let mut so_far = 0;
        for (&elapsed, &count) in &self.by_elapsed {
            so_far += u128::from(count);
            if so_far >= rank {
                return Some(elapsed);
            }
        }
        None
    }

    /// The nanoseconds of all entries.
    pub fn elapsed(&self) -> u64 {
        let times = self.by_elapsed.iter().map(|(&time, &count)| time.saturating_mul(count));
        times.saturating_sum()
    }

    /// Moves each time to the middle of those that have the same leading bits.
    fn round_to(&mut self, bits: u32) {
        for (time, count) in std::mem::take(&mut self.by_elapsed) {
            let dropped = (u64::BITS - time.leading_zeros()).saturating_sub(bits);
            let middle = (time >> dropped << dropped) + (1 << dropped) / 2;
            *self.by_elapsed.entry(middle).or_default() += count;
        }
    }

    /// Adds other entries to these.
    pub fn add(&mut self, others: &Self) {
        for (&elapsed, &count) in &others.by_elapsed {
            let sum = self.by_elapsed.entry(elapsed).or_default();
            *sum = sum.saturating_add(count);
        }
        self.suspended = self.suspended.saturating_add(others.suspended);
    }
}

/// The labels that some totals are of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct TotalsKey {
    /// All the labels that the work was under.
    pub labels: LabelSet,
    /// Those of them that were entered further out. The entries are not theirs.
    pub outer: LabelSet,
}

impl TotalsKey {
    /// Whether the entries are those of the label with this key.
    pub fn enters(&self, key: &str) -> bool {
        self.labels.get(key).is_some() && self.outer.get(key).is_none()
    }
}

impl From<LabelSet> for TotalsKey {
    fn from(labels: LabelSet) -> Self {
        Self { labels, outer: LabelSet::default() }
    }
}

/// What is known of each set of labels besides a recording's own stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TotalsByLabels(pub BTreeMap<TotalsKey, LabelTotals>);

impl TotalsByLabels {
    /// The totals of a key, which are added if they are new.
    pub fn of(&mut self, key: impl Into<TotalsKey>) -> &mut LabelTotals {
        self.0.entry(key.into()).or_default()
    }

    /// Adds other totals to these.
    pub fn add(&mut self, others: &Self) {
        others.0.iter().for_each(|(key, totals)| self.of(key.clone()).add(totals));
    }

    /// The totals by the value of one label, with only that label's own entries.
    pub fn by_value(&self, key: &str) -> BTreeMap<Option<&str>, LabelTotals> {
        let mut sums = BTreeMap::<_, LabelTotals>::new();
        for (of, totals) in &self.0 {
            let sum = sums.entry(of.labels.get(key)).or_default();
            if of.enters(key) {
                sum.add(totals);
            } else {
                sum.add(&LabelTotals { entries: Entries::default(), ..*totals });
            }
        }
        sums
    }

    /// Rounds the times of entries, as little as will leave about `most` distinct ones. The first
    /// rounding joins only times that are the same but for the error of the clock's rate.
    pub(crate) fn round_to_fit(&mut self, most: usize) {
        for bits in (1..=7).rev() {
            self.0.values_mut().for_each(|totals| totals.entries.round_to(bits));
            if self.0.values().map(|totals| totals.entries.by_elapsed.len()).sum::<usize>() <= most
            {
                return;
            }
        }
    }
}

/// What is known of some labels besides a recording's own stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LabelTotals {
    /// How often and how long the labels were entered.
    pub entries: Entries,
    /// The CPU time under the labels, if another instrument of the same run measured it.
    pub cpu_nanoseconds: u64,
    /// The bytes allocated under the labels, if another instrument of the same run measured them.
    pub bytes: u64,
}

impl LabelTotals {
    /// Adds other totals to these.
    pub fn add(&mut self, others: &Self) {
        self.entries.add(&others.entries);
        self.cpu_nanoseconds = self.cpu_nanoseconds.saturating_add(others.cpu_nanoseconds);
        self.bytes = self.bytes.saturating_add(others.bytes);
    }

    /// The CPU time or the bytes among the values of a recording of this kind.
    pub fn of(kind: Kind, values: &Values) -> Self {
        let cpu_nanoseconds = if kind == Kind::Cpu { values.get(Metric::Nanoseconds) } else { 0 };
        Self { cpu_nanoseconds, bytes: values.get(Metric::Bytes), ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_least_time_that_so_many_kept_to() {
        let entries = Entries { by_elapsed: [(1, 50), (2, 49), (9, 1)].into(), suspended: 0 };
        assert_eq!([50, 51, 99, 100].map(|at| entries.percentile(at)), [1, 2, 2, 9].map(Some));
        assert_eq!(Entries::default().percentile(50), None);
    }
}
