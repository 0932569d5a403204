//! A sampler's settings, once they are checked and complete.

use std::time::Duration;

use stackspy_model::{Extent, Kind, Recording};
use stackspy_run::Mode;

impl Clock {
    /// The clocks that these modes name, the CPU clock first.
    pub(crate) fn named_in(modes: &[Mode]) -> impl Iterator<Item = Self> {
        let clocks = [(Mode::Cpu, Self::Cpu), (Mode::Wall, Self::Wall)].into_iter();
        clocks.filter(|(mode, _)| modes.contains(mode)).map(|(_, clock)| clock)
    }
}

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

/// Whether to use perf events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PerfEvents {
    Never,
    /// Perf events are used unless there is a seccomp filter, which might kill the program for
    /// asking.
    WhereSafe,
    Always,
}

/// A sampler's settings, checked and complete.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) period: Duration,
    pub(crate) delay: Duration,
    pub(crate) stack_limit: usize,
    pub(crate) perf_events: PerfEvents,
    /// The profile's facts and settings, without samples.
    pub(crate) blank: Recording,
}

impl Plan {
    pub(crate) fn is_wall(&self) -> bool {
        self.blank.facts.kind == Kind::Wall
    }

    pub(crate) fn starts_before_main(&self) -> bool {
        self.blank.facts.extent == Extent::Process && self.delay.is_zero()
    }

    /// Whether polls are timed. They have no delay, so theirs would not be the samples' time.
    pub(crate) fn times_polls(&self) -> bool {
        !self.is_for_one_thread() && self.delay.is_zero()
    }

    pub(crate) fn is_for_one_thread(&self) -> bool {
        self.blank.facts.extent == Extent::ThisThread
    }
}
