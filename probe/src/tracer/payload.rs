//! The counts of one probe.

use stackspy_model::internals::EntryInternals;
use stackspy_model::{
    FrameData, FrameTable, Metric, Origin, Sample, SourceSection, StackTraceEntry, Tag,
};
use stackspy_process::Unrecorded;

use crate::Probe;
use crate::counter::{Counts, tier_of_slot};

/// How often one probe ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub(super) probe: Probe,
    pub(super) tags: Unrecorded<Vec<Tag>>,
    pub(super) counts: Counts,
}

impl Payload {
    /// The name of the function or script that the place is in.
    pub fn root_name(&self) -> &str {
        self.probe.root_name()
    }

    /// Where the place is.
    pub fn section(&self) -> Option<&SourceSection> {
        self.probe.section()
    }

    /// The probe's tags.
    pub fn tags(&self) -> &[Tag] {
        &self.tags
    }

    /// All executions, those of unknown tier included.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The executions in tier 0.
    pub fn count_interpreted(&self) -> u64 {
        self.counts[1]
    }

    /// The executions in higher tiers.
    pub fn count_compiled(&self) -> u64 {
        self.counts[2..].iter().sum()
    }
}

/// A sample for each tier that ran, or else one without a count, which coverage needs.
pub(super) fn samples(payload: &Payload, frames: &mut FrameTable) -> Vec<Sample> {
    let never_ran = payload.count() == 0 && !payload.tags.contains(&Tag::UNCOUNTED);
    let slots = payload.counts.into_iter().enumerate();
    let sample = |(slot, count)| {
        let frame = StackTraceEntry::from_data(FrameData {
            name: payload.root_name().to_owned(),
            section: payload.section().cloned(),
            origin: Origin::Guest,
            tier: tier_of_slot(slot),
            tags: payload.tags.to_vec(),
            ..FrameData::default()
        });
        let values = [(Metric::Executions, count)].into_iter().collect();
        Sample { stack: vec![frames.intern(&frame)], values, ..Sample::default() }
    };
    slots.filter(|&(slot, count)| count > 0 || (never_ran && slot == 0)).map(sample).collect()
}
