//! Counts the executions of probes, exactly.

use std::collections::BTreeMap;
use std::fmt;

use stackspy_process::{Unrecorded, own_work};
use stackspy_report::internals::{EntryInternals, FilterInternals};
use stackspy_report::model::{Build, Extent, Facts, FrameTable, Kind, Recording, Sample};
use stackspy_report::settings::startup::environment;
use stackspy_report::{
    Coverage, FrameData, Metric, Origin, Profile, SourceFilter, SourceSection, StackTraceEntry, Tag,
};

use crate::counter::{Counts, tier_of_slot};
use crate::{Engine, Probe};

/// The tracer's part of an engine.
#[derive(Default)]
pub(crate) struct Tracing {
    is_collecting: bool,
    filter: SourceFilter,
    /// By index, each probe that has been counted, with what its counter read at the start.
    counted: BTreeMap<usize, Counts>,
}

impl Tracing {
    pub(crate) fn refresh(&mut self, probe: &Probe, tags: &[Tag]) {
        let counts = self.is_collecting
            && (self.filter.has_tags() || tags.contains(&Tag::ROOT))
            && self.filter.matches_place(probe.root_name(), probe.section(), tags);
        if counts {
            self.counted.entry(probe.index()).or_insert_with(|| probe.counter().read());
        }
        probe.set_counting(counts);
    }

    /// Most executions first.
    fn payloads(&self, probes: &[Probe]) -> Vec<Payload> {
        let payload = |(&index, before): (&usize, &Counts)| {
            let (probe, now) = (probes[index].clone(), probes[index].counter().read());
            let counts = std::array::from_fn(|slot| now[slot].wrapping_sub(before[slot]));
            Payload { tags: probe.tags().into(), probe, counts }
        };
        let mut payloads: Vec<_> = self.counted.iter().map(payload).collect();
        payloads.sort_by_key(|payload| std::cmp::Reverse(payload.count()));
        payloads
    }
}

/// The tracer's filter cannot change while it is collecting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tracer is collecting; call set_collecting(false) before changing its filter")]
#[non_exhaustive]
pub struct StillCollecting;

/// How often one probe ran.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    probe: Probe,
    tags: Unrecorded<Vec<Tag>>,
    counts: Counts,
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

/// Counts how often an engine's probes run, exactly and across threads. It prints as a histogram.
///
/// ```
/// use stackspy::probe::{Engine, Event};
/// use stackspy::{CpuTracer, Tag};
///
/// let engine = Engine::new();
/// let probe = engine.create_probe("fib", None, "fn fib");
/// probe.tag_as(Tag::ROOT, None);
///
/// let tracer = CpuTracer::find(&engine);
/// tracer.set_collecting(true);
/// drop(probe.enter(Event::new().with_tier(0)));
/// println!("{tracer}");
/// assert_eq!(tracer.close()[0].count_interpreted(), 1);
/// ```
#[derive(Clone, Debug)]
pub struct CpuTracer(Engine);

impl CpuTracer {
    /// The engine's one tracer. At first it is not collecting.
    pub fn find(engine: &Engine) -> Self {
        Self(engine.clone())
    }

    /// Starts or stops counting. The counts so far stay.
    pub fn set_collecting(&self, collecting: bool) {
        let before = self
            .0
            .0
            .change(|state| std::mem::replace(&mut state.tracing.is_collecting, collecting));
        if before != collecting {
            self.0.0.listeners.tell(|listener| listener.tracing_changed(collecting));
        }
    }

    /// Whether it is counting.
    pub fn is_collecting(&self) -> bool {
        self.0.0.state().tracing.is_collecting
    }

    /// Sets which probes are counted. A filter without tags counts only roots.
    pub fn set_filter(&self, filter: SourceFilter) -> Result<(), StillCollecting> {
        let tracing = &mut self.0.0.state().tracing;
        if tracing.is_collecting {
            return Err(StillCollecting);
        }
        tracing.filter = filter;
        Ok(())
    }

    /// The filter.
    pub fn filter(&self) -> SourceFilter {
        self.0.0.state().tracing.filter.clone()
    }

    /// The counts of every probe that has passed the filter, zeros included, highest first.
    pub fn payloads(&self) -> Vec<Payload> {
        let state = self.0.0.state();
        state.tracing.payloads(&state.probes)
    }

    /// Sets all counts to zero, and forgets the probes that are not being counted now.
    pub fn clear_data(&self) {
        self.0.0.change(|state| state.tracing.counted.clear());
    }

    /// Stops, returns the final counts, and leaves the tracer as it was at first.
    pub fn close(self) -> Vec<Payload> {
        self.set_collecting(false);
        self.0.0.change(|state| std::mem::take(&mut state.tracing).payloads(&state.probes))
    }

    /// The counts in the form that all instruments share, to print or save.
    pub fn profile(&self) -> Profile {
        own_work(|| {
            let mut frames = FrameTable::default();
            let payloads = self.payloads();
            let samples =
                payloads.iter().flat_map(|payload| samples(payload, &mut frames)).collect();
            let facts = Facts {
                kind: Kind::Trace,
                name: stackspy_process::program_name(),
                extent: Extent::Process,
                build: Some(Build::CURRENT),
                notes: self.0.0.state().notes.clone(),
                ..Facts::default()
            };
            // The tracer's own filter has been applied already.
            let mut presentation = environment().presentation.clone();
            presentation.filter = SourceFilter::new();
            Recording::into_profile(Recording {
                facts,
                frames: frames.into_frames(),
                samples,
                presentation,
                ..Recording::default()
            })
        })
    }

    /// Which lines and functions ran. For lines, the filter must include [`Tag::STATEMENT`].
    pub fn coverage(&self) -> Coverage {
        self.profile().coverage()
    }
}

/// One for each tier that ran, or an empty one, which coverage needs.
fn samples(payload: &Payload, frames: &mut FrameTable) -> Vec<Sample> {
    let never_ran = payload.count() == 0;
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

impl fmt::Display for CpuTracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.profile().fmt(f)
    }
}
