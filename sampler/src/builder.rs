//! The settings of a sampler.

use std::time::Duration;

use stackspy_process::Unrecorded;
use stackspy_report::model::{Build, Extent, Facts, Kind, Recording};
use stackspy_report::settings::Presentation;
use stackspy_report::settings::environment::Mode;
use stackspy_report::settings::selection::Selection;
use stackspy_report::settings::startup::environment;
use stackspy_report::{delivery, presentation_methods, selection_methods};

use crate::CpuSampler;

/// Below this, a thread would do little but take signals.
const SHORTEST_PERIOD: Duration = Duration::from_micros(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(3600);
const MOST_FRAMES: usize = 16_384;

/// Which time a sampler measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// The time that threads run, in the program or in the kernel.
    #[default]
    Cpu,
    /// All time, waiting included. A blocked thread is read from outside, and its call goes on.
    Wall,
}

/// Why a sampler could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SamplerError {
    /// The period is out of range.
    #[error("the sampling period must be from 100 µs to an hour, not {0:?}")]
    Period(Duration),
    /// The stack limit is out of range.
    #[error("the stack limit must be from 1 to 16,384 frames, not {0}")]
    StackLimit(usize),
    /// The sampler has no port to this platform.
    #[error("the sampler runs only on Linux, on x86-64 and aarch64")]
    Unsupported,
    /// Too many samplers are open at once.
    #[error("256 samplers are open already; close one first")]
    TooMany,
    /// The system refused something that the sampler needs.
    #[error("the sampler cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was refused.
        action: &'static str,
        /// What the system said.
        cause: std::io::Error,
    },
}

/// Whether to use perf events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PerfEvents {
    Never,
    /// Unless there is a seccomp filter, which might kill the program for asking.
    WhereSafe,
    Always,
}

/// A sampler's settings, checked and complete.
#[derive(Clone, Debug)]
#[allow(clippy::allow_attributes, dead_code, reason = "unread where there is no port")]
pub(crate) struct Plan {
    pub(crate) period: Duration,
    pub(crate) delay: Duration,
    pub(crate) stack_limit: usize,
    pub(crate) perf_events: PerfEvents,
    /// The profile's facts and settings, without samples.
    pub(crate) blank: Recording,
}

#[derive(Clone, Debug, Default)]
struct Settings {
    name: Option<String>,
    period: Option<Duration>,
    delay: Option<Duration>,
    stack_limit: Option<usize>,
    clock: Option<Clock>,
    extent: Option<Extent>,
    perf_events: Option<bool>,
    selection: Selection,
    presentation: Presentation,
}

/// Sets up a [`CpuSampler`].
///
/// On what is recorded, these methods win over the environment. On how it is shown, the
/// environment wins.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CpuSamplerBuilder {
    settings: Unrecorded<Settings>,
}

impl CpuSamplerBuilder {
    /// Names the profile.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.update(|settings| settings.name = Some(name.to_owned()));
        self
    }

    /// Sets the time between two samples of a thread (`STACKSPY_PERIOD`, default 1 ms).
    pub fn period(mut self, period: Duration) -> Self {
        self.settings.update(|settings| settings.period = Some(period));
        self
    }

    /// Waits this long before the first sample (`STACKSPY_DELAY`).
    pub fn delay(mut self, delay: Duration) -> Self {
        self.settings.update(|settings| settings.delay = Some(delay));
        self
    }

    /// Keeps this many of the innermost frames, and marks the cut (`STACKSPY_STACK_LIMIT`,
    /// default 512).
    pub fn stack_limit(mut self, frames: usize) -> Self {
        self.settings.update(|settings| settings.stack_limit = Some(frames));
        self
    }

    /// Chooses the clock. The default is [`Clock::Cpu`].
    pub fn clock(mut self, clock: Clock) -> Self {
        self.settings.update(|settings| settings.clock = Some(clock));
        self
    }

    /// Samples every thread, those born later included, or only the one that starts the sampler.
    /// The default is every thread for `start`, and this one for `open`.
    pub fn all_threads(mut self, all: bool) -> Self {
        self.settings.update(|settings| {
            settings.extent = Some(if all { Extent::AllThreads } else { Extent::ThisThread })
        });
        self
    }

    /// Allows or forbids perf events (`STACKSPY_PERF_EVENTS`). Without them, a running thread is
    /// sampled at the kernel's tick rate at most. By default they are used unless there is a
    /// seccomp filter, which might kill the program for asking.
    pub fn perf_events(mut self, allowed: bool) -> Self {
        self.settings.update(|settings| settings.perf_events = Some(allowed));
        self
    }

    selection_methods!(settings);
    presentation_methods!(settings);

    /// Starts sampling, whatever the environment says. The sampler prints nothing.
    pub fn start(self) -> Result<CpuSampler, SamplerError> {
        self.settings.with(|settings| CpuSampler::start(settings.plan()?, false))
    }

    /// Like [`CpuSampler::open`], with these settings.
    pub fn open(mut self, name: &str) -> CpuSampler {
        let environment = environment();
        let named = [(Mode::Cpu, Clock::Cpu), (Mode::Wall, Clock::Wall)];
        let clock = named.into_iter().find(|&(mode, _)| environment.has(mode));
        match clock.filter(|_| environment.selects_scope(name)) {
            Some((_, clock)) => {
                self.settings.update(|settings| {
                    settings.clock.get_or_insert(clock);
                    settings.extent.get_or_insert(Extent::ThisThread);
                });
                self.name(name).start_printing()
            }
            None => CpuSampler::inert(),
        }
    }

    fn start_printing(self) -> CpuSampler {
        self.settings.with(|settings| {
            let started = settings.plan().and_then(|plan| CpuSampler::start(plan, true));
            started.map_err(delivery::warn).unwrap_or_else(|()| CpuSampler::inert())
        })
    }
}

/// Starts the sampler over the whole process that `STACKSPY` asks for.
pub fn sample_process(clock: Clock) -> Result<CpuSampler, SamplerError> {
    let mut builder = CpuSampler::builder().clock(clock);
    builder.settings.update(|settings| settings.extent = Some(Extent::Process));
    builder.start()
}

impl Settings {
    fn plan(&self) -> Result<Plan, SamplerError> {
        let environment = environment();
        let period = self.period.or(environment.period).unwrap_or(Duration::from_millis(1));
        if !(SHORTEST_PERIOD..=LONGEST_PERIOD).contains(&period) {
            return Err(SamplerError::Period(period));
        }
        let stack_limit = self.stack_limit.or(environment.stack_limit).unwrap_or(512);
        if !(1..=MOST_FRAMES).contains(&stack_limit) {
            return Err(SamplerError::StackLimit(stack_limit));
        }
        let facts = Facts {
            kind: if self.clock == Some(Clock::Wall) { Kind::Wall } else { Kind::Cpu },
            name: self.name.clone().unwrap_or_else(stackspy_process::program_name),
            extent: self.extent.unwrap_or(Extent::AllThreads),
            build: Some(Build::CURRENT),
            ..Facts::default()
        };
        let blank = Recording {
            facts,
            selection: self.selection.or(&environment.selection),
            presentation: self.presentation.overridden_by(&environment.presentation),
            ..Recording::default()
        };
        let delay = self.delay.or(environment.delay).unwrap_or_default();
        let perf_events = match self.perf_events.or(environment.perf_events) {
            Some(false) => PerfEvents::Never,
            None => PerfEvents::WhereSafe,
            Some(true) => PerfEvents::Always,
        };
        Ok(Plan { period, delay, stack_limit, perf_events, blank })
    }
}
