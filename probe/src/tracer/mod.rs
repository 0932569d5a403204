//! Counts the executions of probes, exactly.

mod builder;
mod payload;
mod scope;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use stackspy_process::{Unrecorded, own_work};
use stackspy_report::internals::FilterInternals;
use stackspy_report::model::{Build, Extent, Facts, FrameTable, Kind, Recording};
use stackspy_report::settings::startup::environment;
use stackspy_report::{Coverage, Profile, SourceFilter, Tag};

pub use self::builder::{CpuTracerBuilder, filter_of_environment};
pub use self::payload::Payload;
use self::scope::Scope;
use crate::counter::Counts;
use crate::{Engine, Probe};

/// The tracer's part of an engine.
#[derive(Default)]
pub(crate) struct Tracing {
    is_switched_on: bool,
    /// How many scopes are collecting.
    scopes: usize,
    filter: SourceFilter,
    /// By index, each probe that has been counted, with what its counter read at the start.
    counted: BTreeMap<usize, Counts>,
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

    /// Most executions first. `since` has later readings to count from.
    fn payloads(&self, probes: &[Probe], since: &BTreeMap<usize, Counts>) -> Vec<Payload> {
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

/// The tracer's filter cannot change while it is collecting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tracer is collecting; call set_collecting(false) before changing its filter")]
#[non_exhaustive]
pub struct StillCollecting;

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
pub struct CpuTracer {
    engine: Engine,
    /// `None` for the engine's own tracer.
    scope: Unrecorded<Option<Arc<Scope>>>,
}

impl CpuTracer {
    /// The engine's own tracer. At first it is not collecting.
    pub fn find(engine: &Engine) -> Self {
        Self { engine: engine.clone(), scope: None.into() }
    }

    /// Opens a tracer of the process-wide engine that obeys the environment. It counts if `STACKSPY`
    /// names `trace` and `STACKSPY_SCOPE` allows the name, and then reports when it ends.
    pub fn open(name: &str) -> Self {
        Self::builder().open(name)
    }

    /// A builder with every setting.
    pub fn builder() -> CpuTracerBuilder {
        CpuTracerBuilder::default()
    }

    /// Whether the tracer exists for real. One that `open` left inert counts nothing.
    pub fn is_enabled(&self) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.is_enabled)
    }

    /// Starts or stops counting. The counts so far stay. An engine counts while any of its tracers
    /// is collecting.
    pub fn set_collecting(&self, collecting: bool) {
        match &*self.scope {
            Some(scope) => scope.set_collecting(collecting),
            None => self.engine.0.change_tracing(|tracing| tracing.is_switched_on = collecting),
        }
    }

    /// Whether its engine is counting.
    pub fn is_collecting(&self) -> bool {
        self.engine.0.state().tracing.is_collecting()
    }

    /// Sets which of the engine's probes are counted. A filter without tags counts only roots.
    pub fn set_filter(&self, filter: SourceFilter) -> Result<(), StillCollecting> {
        let tracing = &mut self.engine.0.state().tracing;
        if tracing.is_collecting() {
            return Err(StillCollecting);
        }
        tracing.filter = filter;
        Ok(())
    }

    /// The filter.
    pub fn filter(&self) -> SourceFilter {
        self.engine.0.state().tracing.filter.clone()
    }

    /// The counts of every probe that has passed the filter, zeros included, highest first.
    pub fn payloads(&self) -> Vec<Payload> {
        if let Some(scope) = &*self.scope {
            return scope.payloads();
        }
        let state = self.engine.0.state();
        state.tracing.payloads(&state.probes, &BTreeMap::new())
    }

    /// Sets all counts to zero. The engine's own tracer also forgets the probes that are not being
    /// counted now.
    pub fn clear_data(&self) {
        match &*self.scope {
            Some(scope) => scope.count_from_now(),
            None => self.engine.0.change(|state| state.tracing.counted.clear()),
        }
    }

    /// Stops, and returns the final counts. The engine's own tracer is then as it was at first.
    pub fn close(self) -> Vec<Payload> {
        if let Some(scope) = &*self.scope {
            return scope.close();
        }
        self.set_collecting(false);
        let payloads = self.payloads();
        self.engine.0.change(|state| {
            if !state.tracing.is_collecting() {
                state.tracing = Tracing::default();
            }
        });
        payloads
    }

    /// The counts in the form that all instruments share, to print or save.
    pub fn profile(&self) -> Profile {
        own_work(|| {
            let name = self.scope.as_ref().map(|scope| scope.name.as_str());
            recording(&self.engine, name, &self.payloads()).into_profile()
        })
    }

    /// Which lines and functions ran. For lines, the filter must include [`Tag::STATEMENT`].
    pub fn coverage(&self) -> Coverage {
        self.profile().coverage()
    }
}

/// Without the name of a scope, it is that of the process.
fn recording(engine: &Engine, scope: Option<&str>, payloads: &[Payload]) -> Recording {
    let mut frames = FrameTable::default();
    let samples = payloads.iter().flat_map(|one| payload::samples(one, &mut frames)).collect();
    let facts = Facts {
        kind: Kind::Trace,
        name: scope.map_or_else(stackspy_process::program_name, str::to_owned),
        extent: if scope.is_some() { Extent::AllThreads } else { Extent::Process },
        build: Some(Build::CURRENT),
        notes: engine.0.state().notes.clone(),
        ..Facts::default()
    };
    // The tracer's own filter has been applied already.
    let mut presentation = environment().presentation.clone();
    presentation.filter = SourceFilter::new();
    let frames = frames.into_frames();
    Recording { facts, frames, samples, presentation, ..Recording::default() }
}

impl fmt::Display for CpuTracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.profile().fmt(f)
    }
}
