//! Splits a recording by thread or by a label's value.

use std::collections::BTreeMap;

use stackspy_model::{Metric, Presentation, Recording, Sample};

use super::selector::Selector;

/// What tells the parts of a recording apart.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Split {
    Thread,
    /// The values of the label with this key.
    Label(String),
}

impl Split {
    /// The splits that are asked for.
    pub(crate) fn asked_in(presentation: &Presentation) -> Vec<Self> {
        let by_thread = (presentation.by_thread == Some(true)).then_some(Self::Thread);
        presentation.by_label.clone().map(Self::Label).into_iter().chain(by_thread).collect()
    }

    /// `thread`, or the label's key.
    pub(crate) fn subject(&self) -> &str {
        match self {
            Self::Thread => "thread",
            Self::Label(key) => key,
        }
    }

    /// Each part's sum over the stacks that a report shows.
    pub(crate) fn sums<'a>(
        &self,
        recording: &'a Recording,
        metric: Metric,
    ) -> BTreeMap<Option<&'a str>, u64> {
        let mut sums = BTreeMap::<_, u64>::new();
        for (sample, _) in Selector::for_text(recording).exported() {
            let sum = sums.entry(self.part_of(sample)).or_default();
            *sum = sum.saturating_add(sample.values.get(metric));
        }
        sums
    }

    pub(crate) fn part_of<'a>(&self, sample: &'a Sample) -> Option<&'a str> {
        match self {
            Self::Thread => sample.thread.as_deref(),
            Self::Label(key) => sample.labels.get(key),
        }
    }

    /// What a part's own report is called.
    pub(crate) fn title(&self, part: Option<&str>) -> String {
        match (self, part) {
            (_, None) => format!("[no {}]", self.subject()),
            (Self::Thread, Some(name)) => name.to_owned(),
            (Self::Label(key), Some(value)) => format!("{key}={value}"),
        }
    }

    /// One part as a recording of its own.
    pub(crate) fn only(&self, recording: &Recording, part: Option<&str>) -> Recording {
        let in_part = recording.samples.iter().filter(|sample| self.part_of(sample) == part);
        let mut only = recording.with_samples(in_part.cloned().collect());
        // This also drops the totals that are not the part's own.
        match self {
            Self::Thread => only.retain_samples(|sample| sample.thread.as_deref() == part),
            Self::Label(key) => only.retain_labels(|labels| labels.get(key) == part),
        }
        only.facts.name = self.title(part);
        only
    }
}
