//! Reads what a profile knows of a label. It is apart from `support`, which other packages use.
#![allow(missing_docs, reason = "public only so that each test binary may use just a part")]

use stackspy::{AllocReport, AllocSpy, Metric, Profile};
use stackspy_model::Recording;
use stackspy_model::labels::Entries;
use stackspy_report::ProfileContents;

/// The sum over the stacks whose label has this value, or that lack the label.
pub fn total(profile: &Profile, key: &str, value: Option<&str>, metric: Metric) -> u64 {
    let samples = Recording::of(profile).samples.iter();
    samples.filter(|one| one.labels.get(key) == value).map(|one| one.values.get(metric)).sum()
}

/// Runs `work` in a scope of all threads, since only such a one counts entries.
pub fn measure_all_threads(work: impl FnOnce()) -> AllocReport {
    let spy = AllocSpy::builder().all_threads(true).start().unwrap();
    work();
    spy.close().unwrap()
}

pub fn entries(profile: &Profile, key: &str, value: &str) -> Entries {
    let mut by_value = Recording::of(profile).label_totals.by_value(key);
    by_value.remove(&Some(value)).unwrap_or_default().entries
}
