//! The tracer's part of an engine's state.

use std::collections::BTreeMap;

use stackspy_model::internals::FilterInternals;
use stackspy_model::{SourceFilter, Tag};

use super::payload::Payload;
use crate::Probe;
use crate::counter::Counts;

/// The tracer's part of an engine.
#[derive(Default)]
pub(crate) struct Tracing {
    pub(super) is_switched_on: bool,
    /// How many scopes are collecting.
    pub(super) scopes: usize,
    pub(super) filter: SourceFilter,
    /// By index, each probe that has been counted, with what its counter read at the start.
    pub(super) counted: BTreeMap<usize, Counts>,
}

impl Tracing {
    pub(crate) fn is_collecting(&self) -> bool {
        self.is_switched_on || self.scopes > 0
    }

    pub(crate) fn refresh(&mut self, probe: &Probe, tags: &[Tag]) {
        let counts = self.is_collecting()
            && (self.filter.has_tags() || tags.contains(&Tag::ROOT))
            && self.filter.matches_place(probe.root_name(), probe.section(), tags);
        if counts {
            self.counted.entry(probe.index()).or_insert_with(|| probe.counter().read());
        }
        probe.set_counting(counts);
    }

    /// The counts of each probe, most executions first. `since` has later readings to count from.
    pub(super) fn payloads(
        &self,
        probes: &[Probe],
        since: &BTreeMap<usize, Counts>,
    ) -> Vec<Payload> {
        let payload = |(&index, first): (&usize, &Counts)| {
            let before = since.get(&index).unwrap_or(first);
            let (probe, now) = (probes[index].clone(), probes[index].counter().read());
            let counts = std::array::from_fn(|slot| now[slot].wrapping_sub(before[slot]));
            Payload { tags: probe.tags().into(), probe, counts }
        };
        let mut payloads: Vec<_> = self.counted.iter().map(payload).collect();
        payloads.sort_by_key(|payload| std::cmp::Reverse(payload.count()));
        payloads
    }
}
