//! The settings of a sampler.

use std::time::Duration;

use stackspy_model::{
    Build, Extent, Facts, Kind, Presentation, Recording, Selection, presentation_methods,
    selection_methods,
};
use stackspy_process::Unrecorded;
use stackspy_run::{environment, stderr};

use crate::CpuSampler;
use crate::error::SamplerError;
use crate::plan::{Clock, PerfEvents, Plan};

/// With a shorter period, a thread would do little but take signals.
const SHORTEST_PERIOD: Duration = Duration::from_micros(100);
const LONGEST_PERIOD: Duration = Duration::from_secs(3600);
const MOST_FRAMES: usize = 16_384;

#[derive(Clone, Debug, Default)]
struct SamplerSettings {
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
///
/// ```
/// # use stackspy_sampler as stackspy;
/// # fn main() -> Result<(), stackspy::SamplerError> {
/// # if !cfg!(any(target_os = "linux", all(windows, target_arch = "x86_64"))) { return Ok(()) }
/// use stackspy::{Clock, CpuSampler};
///
/// let sampler = CpuSampler::builder().clock(Clock::Wall).all_threads(false).start()?;
/// std::thread::sleep(std::time::Duration::from_millis(20));
/// println!("{}", sampler.close());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CpuSamplerBuilder {
    settings: Unrecorded<SamplerSettings>,
}

impl CpuSampler {
    /// Opens a sampler of this thread that obeys the environment. It samples if `STACKSPY` names
    /// `cpu` or `wall` and `STACKSPY_SCOPE` allows the name, and then reports when it ends.
    pub fn open(name: &str) -> Self {
        Self::builder().open(name)
    }

    /// A builder with every setting.
    pub fn builder() -> CpuSamplerBuilder {
        CpuSamplerBuilder::default()
    }
}

impl CpuSamplerBuilder {
    /// The settings of a sampler over the whole process, as `STACKSPY` asks for one.
    pub(crate) fn for_process(clock: Clock) -> Self {
        let mut builder = Self::default().clock(clock);
        builder.settings.update(|settings| settings.extent = Some(Extent::Process));
        builder
    }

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

    /// Samples every thread, those that start later included, or only the one that starts the
    /// sampler. The default is every thread for `start`, and this one for `open`.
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
        let clock = Clock::named_in(&environment.modes).next();
        match clock.filter(|_| environment.selects_scope(name)) {
            Some(clock) => {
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
            started.map_err(stderr::warn).unwrap_or_else(|()| CpuSampler::inert())
        })
    }
}

impl SamplerSettings {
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
            name: self.name.clone().unwrap_or_else(stackspy_process::process_title),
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
