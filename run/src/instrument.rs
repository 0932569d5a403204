//! What the run asks of each instrument.

use crate::report::Report;
use crate::variables::Mode;

/// A part of the process-wide run. It joins the run through [`register!`](crate::register).
pub trait Instrument: Sync {
    /// Which instrument this is.
    fn role(&self) -> Role;

    /// Runs before `main`, whether or not any variable is set. It must not allocate.
    fn prepare(&self) {}

    /// Runs before `main` if any variable is set, and starts what the variables ask of this
    /// instrument. It runs again in a forked child, once that has shown that it does work.
    fn start(&self) {}

    /// Runs in the fork handler of a child that may get a run of its own. It must be
    /// async-signal-safe.
    fn after_fork(&self) {}

    /// Starts what needs no thread, at a forked child's first call of the allocator.
    fn start_without_threads(&self) {}

    /// The bytes that are alive in the instrument's heap. It is asked often.
    fn live_bytes(&self) -> u64 {
        0
    }

    /// The bytes that the instrument has seen allocated.
    fn allocated_bytes(&self) -> u64 {
        0
    }

    /// What has been recorded so far. Any thread may ask, and recording goes on.
    fn snapshot(&self) -> Vec<Report> {
        Vec::new()
    }

    /// A snapshot that serves only for the totals of labels, and so may leave out the stacks.
    fn sums(&self) -> Vec<Report> {
        self.snapshot()
    }

    /// Pauses or resumes whatever would record a report that a thread of the host's makes.
    fn set_paused(&self, _is_paused: bool) {}

    /// Runs for every instrument before any [finishes](Self::finish), so that none records the
    /// reports.
    fn stop(&self) {
        self.set_paused(true);
    }

    /// All that has been recorded, at the end of the process. This may run in a signal handler.
    fn finish(&self) -> Vec<Report> {
        self.snapshot()
    }

    /// Lets a [command](Role::Command) take the reports of all instruments elsewhere. It returns those
    /// that this process is still to deliver.
    fn take_over(&self, reports: Vec<Report>, _occasion: Occasion) -> Vec<Report> {
        reports
    }
}

/// Why reports are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "handover", derive(serde::Serialize, serde::Deserialize))]
pub enum Occasion {
    /// A timer, a signal or a new high of memory.
    Trigger,
    /// The process is about to call `exec`, and goes on if that fails.
    Exec,
    /// The process ends.
    End,
}

/// The instruments of a run, in the order in which they start, stop and report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A command of stackspy's, with the instruments that its arguments ask for.
    Command,
    /// The allocation scope.
    Allocations,
    /// The samplers.
    Sampler,
    /// The profiler of wrapped futures.
    Futures,
    /// The tracer and the compilation log.
    Probes,
    /// The server of `STACKSPY_SERVE`.
    Server,
}

impl Role {
    pub(crate) const ALL: [Self; 6] = [
        Self::Command,
        Self::Allocations,
        Self::Sampler,
        Self::Futures,
        Self::Probes,
        Self::Server,
    ];

    /// The instrument that records for a mode.
    pub(crate) fn serving(mode: Mode) -> Self {
        match mode {
            Mode::Alloc | Mode::Live => Self::Allocations,
            Mode::Cpu | Mode::Wall => Self::Sampler,
            Mode::Async => Self::Futures,
            Mode::Trace | Mode::Compile => Self::Probes,
        }
    }
}
