//! Compilation events as users get them.

use std::fmt;
use std::time::Duration;

use stackspy_model::internals::LimitInternals;
use stackspy_process::{Unrecorded, write_unrecorded};
use stackspy_report::text::{Number, Page};
use stackspy_run::environment;

/// What happened to a compilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CompilationStage {
    /// The compilation waits for a thread.
    Queued,
    /// A thread has begun the compilation.
    Started,
    /// The compiled code is ready.
    Finished,
    /// The compilation was given up.
    Failed,
    /// The compiled code was thrown away.
    Invalidated,
}

impl fmt::Display for CompilationStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Queued => "queued",
            Self::Started => "started",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Invalidated => "invalidated",
        })
    }
}

/// One step in the life of a compilation.
#[derive(Clone, Debug)]
pub struct CompilationEvent {
    pub(crate) stage: CompilationStage,
    pub(crate) root: Unrecorded<String>,
    pub(crate) tier: u8,
    pub(crate) reason: Unrecorded<String>,
    pub(crate) time: Duration,
    pub(crate) duration: Option<Duration>,
}

impl CompilationEvent {
    /// What happened.
    pub fn stage(&self) -> CompilationStage {
        self.stage
    }

    /// The function or script.
    pub fn root_name(&self) -> &str {
        &self.root
    }

    /// The tier that the root is compiled to.
    pub fn tier(&self) -> u8 {
        self.tier
    }

    /// Why the root is compiled, or why the compilation failed or its code was thrown away.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// When the event happened, since the engine was made.
    pub fn time(&self) -> Duration {
        self.time
    }

    /// How long the compilation ran, on the event that ends it.
    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }
}

fn time(duration: Duration) -> Number {
    Number::Nanoseconds(duration.as_nanos() as u64)
}

impl fmt::Display for CompilationEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stage, tier, .. } = self;
        let at = self.time.as_secs_f64() * 1e3;
        write!(f, "{at:>10.3} ms  {stage:<11}  tier {tier}  {}", self.root_name())?;
        match self.duration {
            Some(duration) if *stage == CompilationStage::Finished => {
                write!(f, ", in {}", time(duration))
            }
            _ if self.reason.is_empty() => Ok(()),
            _ => write!(f, ": {}", self.reason()),
        }
    }
}

/// The events of an engine. It prints as totals, and then a line for each event.
#[derive(Clone, Debug)]
pub struct CompilationLog {
    pub(crate) events: Unrecorded<Vec<CompilationEvent>>,
    pub(crate) dropped: u64,
    /// The count, wall time and CPU time.
    pub(crate) totals: (u64, Duration, Duration),
}

impl CompilationLog {
    /// The events, oldest first.
    pub fn events(&self) -> &[CompilationEvent] {
        &self.events
    }

    /// How many earlier events no longer fit.
    pub fn dropped_events(&self) -> u64 {
        self.dropped
    }

    fn text(&self) -> String {
        let settings = &environment().presentation;
        let mut page = Page::new(settings, false);
        let (count, wall, cpu) = self.totals;
        page.title(&format!("stackspy: {}, compilations", stackspy_process::process_title()));
        let count = Number::counted(count, "compilation");
        page.paragraph(&format!("{count} in {}, with {} of CPU time", time(wall), time(cpu)));
        // A log is of little use without its middle, so it is whole unless a limit is asked for.
        let shown = settings.limit.map_or(usize::MAX, |limit| limit.get()).min(self.events.len());
        self.events[..shown].iter().for_each(|event| page.clipped(&event.to_string()));
        if let left_out @ 1.. = self.dropped + (self.events.len() - shown) as u64 {
            page.paragraph(&format!("{} left out", Number::counted(left_out, "event")));
        }
        page.finish()
    }
}

impl fmt::Display for CompilationLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_unrecorded(f, || self.text())
    }
}
