//! What changed between two reports. Sites are matched by function and call, because lines move.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Metric, Presentation, StackTraceEntry};
use stackspy_process::Unrecorded;

use crate::{Context, Label};

/// What identifies a site across builds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteKey {
    /// The function's key.
    pub function: String,
    /// What the function called.
    pub call: String,
}

/// A site's numbers, and where it is if that is known.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SiteCounts {
    /// Allocations.
    pub allocations: u64,
    /// Bytes.
    pub bytes: u64,
    /// The site's contexts, most bytes first; empty when read from a file.
    pub contexts: Vec<Context>,
}

/// A report reduced to what stays the same when lines move.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(pub BTreeMap<SiteKey, SiteCounts>);

impl Tally {
    /// Sums contexts by function and call.
    pub fn of(contexts: &[Context]) -> Self {
        Self::of_metrics(contexts, [Metric::Allocations, Metric::Bytes])
    }

    /// Like [`of`](Self::of), for another count with its bytes, such as the blocks and bytes at the
    /// peak.
    pub fn of_metrics(contexts: &[Context], [count, bytes]: [Metric; 2]) -> Self {
        let mut tally = Self::default();
        for context in
            contexts.iter().filter(|context| context.value(count) > 0 || context.value(bytes) > 0)
        {
            let function = context.frames()[0].data().function_key();
            let key = SiteKey { function, call: context.call().to_owned() };
            let entry = tally.0.entry(key).or_default();
            entry.allocations += context.value(count);
            entry.bytes += context.value(bytes);
            entry.contexts.push(context.clone());
        }
        tally
    }

    /// What has changed from this tally to `new`.
    pub fn diff(&self, new: &Self, presentation: &Presentation) -> Diff {
        self.diff_by(new, presentation, Metric::Allocations)
    }

    /// Like [`diff`](Self::diff), with the most growth in `ranking` first, which is allocations or
    /// bytes.
    pub fn diff_by(&self, new: &Self, presentation: &Presentation, ranking: Metric) -> Diff {
        let keys: BTreeSet<&SiteKey> = self.0.keys().chain(new.0.keys()).collect();
        let entry = |tally: &Tally, key| tally.0.get(key).cloned().unwrap_or_default().into();
        let all = keys.iter().map(|&key| Change {
            key: key.clone().into(),
            old: entry(self, key),
            new: entry(new, key),
        });
        let mut changes: Vec<_> = all.filter(|change| change.growth() != (0, 0)).collect();
        changes.sort_by_key(|change| {
            let (allocations, bytes) = change.growth();
            Reverse(if ranking == Metric::Allocations {
                (allocations, bytes)
            } else {
                (bytes, allocations)
            })
        });
        let unchanged = keys.len() - changes.len();
        Diff {
            changes: changes.into(),
            unchanged,
            ranking,
            presentation: presentation.clone().into(),
        }
    }
}

/// One site whose numbers differ between two reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    key: Unrecorded<SiteKey>,
    old: Unrecorded<SiteCounts>,
    new: Unrecorded<SiteCounts>,
}

impl Change {
    /// The function that allocates, without generic arguments.
    pub fn function(&self) -> &str {
        &self.key.function
    }

    /// What the function called, such as `String::clone`.
    pub fn call(&self) -> &str {
        &self.key.call
    }

    /// The allocations in the old report and in the new one.
    pub fn allocations(&self) -> (u64, u64) {
        (self.old.allocations, self.new.allocations)
    }

    /// The bytes in the old report and in the new one.
    pub fn bytes(&self) -> (u64, u64) {
        (self.old.bytes, self.new.bytes)
    }

    pub(crate) fn growth(&self) -> (i128, i128) {
        let delta = |(old, new): (u64, u64)| i128::from(new) - i128::from(old);
        (delta(self.allocations()), delta(self.bytes()))
    }

    pub(crate) fn contexts(&self) -> &[Context] {
        if self.new.contexts.is_empty() { &self.old.contexts } else { &self.new.contexts }
    }

    pub(crate) fn label(&self) -> Option<Label> {
        self.contexts().iter().find_map(Context::label)
    }

    /// The distinct places in the function that make this call.
    pub(crate) fn places(&self) -> Vec<&StackTraceEntry> {
        let mut seen = BTreeSet::new();
        let sites = self.contexts().iter().map(|context| &context.frames()[0]);
        sites.filter(|site| seen.insert(site.section())).collect()
    }
}

/// The sites that differ between two allocation reports. It prints as a list, most growth first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diff {
    changes: Unrecorded<Vec<Change>>,
    pub(crate) unchanged: usize,
    pub(crate) ranking: Metric,
    pub(crate) presentation: Unrecorded<Presentation>,
}

impl Diff {
    /// The sites that differ, most growth first.
    pub fn changes(&self) -> &[Change] {
        &self.changes
    }
}
