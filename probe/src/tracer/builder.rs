//! The settings of a tracer.

use std::sync::Arc;

use stackspy_model::internals::FilterInternals;
use stackspy_model::{SourceFilter, Tag};
use stackspy_process::Unrecorded;
use stackspy_report::Format;
use stackspy_run::{Mode, environment, stderr};

use super::scope::{TracerRole, TracerScope};
use super::{CpuTracer, StillCollecting};
use crate::Engine;

/// Sets up a [`CpuTracer`] that has the counts from its start to its end, on all threads.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CpuTracerBuilder {
    name: Unrecorded<Option<String>>,
    engine: Option<Engine>,
    filter: Option<SourceFilter>,
}

/// The filter that the variables ask for.
pub fn filter_of_environment() -> SourceFilter {
    let filter = environment().presentation.filter.clone();
    let is_lcov = |path: &std::path::PathBuf| Format::of(path) == Some(Format::Lcov);
    if environment().outputs.iter().any(is_lcov) && !filter.has_tags() {
        return filter.tag(Tag::ROOT).tag(Tag::STATEMENT);
    }
    filter
}

impl CpuTracer {
    /// Opens a tracer of the process-wide engine that obeys the environment. It counts if
    /// `STACKSPY` names `trace` and `STACKSPY_SCOPE` allows the name, and then reports when it
    /// ends.
    pub fn open(name: &str) -> Self {
        Self::builder().open(name)
    }

    /// A builder with every setting.
    pub fn builder() -> CpuTracerBuilder {
        CpuTracerBuilder::default()
    }
}

impl CpuTracerBuilder {
    /// Names the profile.
    pub fn name(mut self, name: &str) -> Self {
        self.name.update(|own| *own = Some(name.to_owned()));
        self
    }

    /// Counts the probes of this engine, and not of the process-wide one.
    pub fn engine(mut self, engine: &Engine) -> Self {
        self.engine = Some(engine.clone());
        self
    }

    /// Sets which probes are counted (`STACKSPY_FILTER_*`). An engine has one filter at a time.
    pub fn filter(mut self, filter: SourceFilter) -> Self {
        self.filter = Some(filter);
        self
    }

    /// Starts counting, whatever the environment says. The tracer prints nothing. Starting fails if
    /// the tracer has a filter, and the engine is already counting with another.
    pub fn start(self) -> Result<CpuTracer, StillCollecting> {
        self.begin(TracerRole::Silent)
    }

    /// Like [`CpuTracer::open`], with these settings.
    pub fn open(self, name: &str) -> CpuTracer {
        let builder = self.name(name);
        if environment().has(Mode::Trace) && environment().selects_scope(name) {
            match builder.begin(TracerRole::Printing) {
                Ok(tracer) => return tracer,
                Err(cause) => stderr::warn(cause),
            }
        }
        builder.tracer(TracerRole::Inert)
    }

    fn tracer(&self, role: TracerRole) -> CpuTracer {
        let engine = self.engine.as_ref().unwrap_or_else(|| Engine::global());
        let scope = Unrecorded::new(|| {
            let name = Option::clone(&self.name).unwrap_or_else(stackspy_process::process_title);
            Some(Arc::new(TracerScope::new(engine, name, role)))
        });
        CpuTracer { engine: engine.clone(), scope }
    }

    fn begin(&self, role: TracerRole) -> Result<CpuTracer, StillCollecting> {
        let own = CpuTracer::find(self.engine.as_ref().unwrap_or_else(|| Engine::global()));
        let outcome = own.set_filter(self.filter.clone().unwrap_or_else(filter_of_environment));
        if self.filter.as_ref().is_some_and(|filter| *filter != own.filter()) {
            outcome?;
        }
        let tracer = self.tracer(role);
        tracer.clear_data();
        tracer.set_collecting(true);
        Ok(tracer)
    }
}
