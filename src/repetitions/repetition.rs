//! What one repetition of a benchmark took.

use std::time::Duration;

/// What one repetition took.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repetition {
    pub(super) wall_time: Duration,
    pub(super) cpu_time: Option<Duration>,
    pub(super) context_switches: Option<u64>,
    pub(super) allocated: Option<(u64, u64)>,
    pub(super) compilations: u64,
    pub(super) compile_time: Duration,
}

impl Repetition {
    /// The time that passed.
    pub fn wall_time(&self) -> Duration {
        self.wall_time
    }

    /// The thread's CPU time, where threads have such a clock.
    pub fn cpu_time(&self) -> Option<Duration> {
        self.cpu_time
    }

    /// How often the thread lost or gave up its processor; known on Linux.
    pub fn context_switches(&self) -> Option<u64> {
        self.context_switches
    }

    /// The thread's allocations, if stackspy is the global allocator.
    pub fn allocations(&self) -> Option<u64> {
        self.allocated.map(|(allocations, _)| allocations)
    }

    /// The bytes that the thread's allocations asked for.
    pub fn bytes(&self) -> Option<u64> {
        self.allocated.map(|(_, bytes)| bytes)
    }

    /// The compilations that ran during any part of the repetition, on any thread.
    pub fn compilations(&self) -> u64 {
        self.compilations
    }

    /// The part of the compilations' time that fell within the repetition.
    pub fn compile_time(&self) -> Duration {
        self.compile_time
    }
}
