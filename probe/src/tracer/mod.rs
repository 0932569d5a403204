//! Counts the executions of probes, exactly.

mod builder;
mod payload;
mod recording;
mod scope;
pub(crate) mod tracing;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use stackspy_model::SourceFilter;
use stackspy_process::{Unrecorded, own_work};
use stackspy_report::{Coverage, Profile, ProfileContents};

use self::recording::recording;
use self::scope::TracerScope;
use self::tracing::Tracing;
use crate::Engine;

pub use builder::{CpuTracerBuilder, filter_of_environment};
pub use payload::Payload;

/// The tracer's filter cannot change while it is collecting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the tracer is collecting; call set_collecting(false) before changing its filter")]
#[non_exhaustive]
pub struct StillCollecting;

/// Counts how often an engine's probes run, exactly and across threads. It prints as a histogram.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_probe::{self as probe, *}}; }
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
    /// The tracer's span of the counts; `None` for the engine's own tracer.
    scope: Unrecorded<Option<Arc<TracerScope>>>,
}

impl CpuTracer {
    /// The engine's own tracer. At first it is not collecting.
    pub fn find(engine: &Engine) -> Self {
        Self { engine: engine.clone(), scope: None.into() }
    }

    /// Whether the tracer has been started. One that `open` left inert counts nothing.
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

    /// Whether the tracer's engine is counting.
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

    /// Which lines and functions ran. For lines, the filter must include
    /// [`Tag::STATEMENT`](stackspy_model::Tag::STATEMENT).
    pub fn coverage(&self) -> Coverage {
        self.profile().coverage()
    }
}

impl fmt::Display for CpuTracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.profile().fmt(f)
    }
}
