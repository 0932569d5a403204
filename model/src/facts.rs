//! What is known of a recording besides its stacks.
//!
//! The variants of these enums are words in saved files, and must keep their names.

use std::num::NonZeroU64;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::metric::MetricInternals;
use crate::sum::SaturatingSum;
use crate::{Columns, Metric};

/// Which instrument made a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Kind {
    /// Allocations.
    #[default]
    Alloc,
    /// Allocations with the live heap.
    Live,
    /// Samples on the CPU clock.
    Cpu,
    /// Samples on the wall clock.
    Wall,
    /// The waits of wrapped futures, and those futures that are alive.
    Async,
    /// Exact execution counts.
    Trace,
    /// Weights of unknown unit, read from a folded file.
    Folded,
    /// A pprof file with [columns](crate::Columns) of its own.
    Pprof,
}

impl Kind {
    /// The kind's word in `STACKSPY` and in file names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Alloc => "alloc",
            Self::Live => "live",
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::Async => "async",
            Self::Trace => "trace",
            Self::Folded => "folded",
            Self::Pprof => "pprof",
        }
    }

    /// Whether the profile is about memory.
    pub fn is_memory(self) -> bool {
        matches!(self, Self::Alloc | Self::Live)
    }

    /// Whether the profile is about time.
    pub fn is_time(self) -> bool {
        self.is_sampled() || self == Self::Async
    }

    /// Whether a sampler has made the profile.
    pub fn is_sampled(self) -> bool {
        matches!(self, Self::Cpu | Self::Wall)
    }

    /// Whether such a profile has the metric.
    pub fn records(self, metric: Metric) -> bool {
        match metric {
            Metric::Samples => matches!(self, Self::Cpu | Self::Wall | Self::Folded),
            Metric::Millionths => self == Self::Folded,
            Metric::Nanoseconds => self.is_time(),
            Metric::Waits | Metric::Tasks => self == Self::Async,
            Metric::Executions => self == Self::Trace,
            Metric::Allocations | Metric::Bytes | Metric::Reallocations => self.is_memory(),
            _ => self == Self::Live,
        }
    }

    /// The metric to use where there is room for only one.
    pub fn main_metric(self) -> Metric {
        match self {
            Self::Alloc | Self::Live => Metric::Bytes,
            Self::Cpu | Self::Wall | Self::Async => Metric::Nanoseconds,
            Self::Trace => Metric::Executions,
            Self::Folded | Self::Pprof => Metric::Samples,
        }
    }
}

/// Whose work a profile holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Extent {
    /// The thread that opened the scope.
    #[default]
    ThisThread,
    /// The threads and tasks that entered the scope.
    EnteredThreads,
    /// Every thread, while the scope was open.
    AllThreads,
    /// Every thread, from start to exit.
    Process,
    /// Every thread of one test or benchmark, without the work of its harness.
    Test,
}

/// The Cargo profile that the program was built with, as far as it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Build {
    /// A build with debug assertions.
    Debug,
    /// A build without debug assertions.
    Release,
    /// A program that was profiled from outside.
    Unknown,
}

impl Build {
    /// The build of the running program.
    pub const CURRENT: Self = if cfg!(debug_assertions) { Self::Debug } else { Self::Release };

    /// `debug`, `release` or `unknown`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Release => "release",
            Self::Unknown => "unknown",
        }
    }
}

/// What made threads take samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Ticker {
    /// A task clock, with scheduler ticks for the time in the kernel.
    PerfEvents,
    /// A timer on each thread's CPU clock.
    CpuTimers,
    /// A monotonic timer for each thread. Only saved profiles have this.
    WallTimers,
    /// A thread of the sampler's that suspends each of the program's in turn.
    Suspension,
}

/// How a sampler ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// The clock.
    pub ticker: Ticker,
    /// The period asked for.
    pub period: Duration,
    /// Samples that were due and could not be stored.
    pub lost: u64,
}

/// The memory that stackspy itself took when a live heap was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum OwnMemory {
    /// The bytes that were resident.
    Resident(u64),
    /// The bytes that were mapped, where the system does not tell which of them are resident.
    Mapped(u64),
}

impl OwnMemory {
    /// The most bytes that were resident.
    pub fn bytes(self) -> u64 {
        let (Self::Resident(bytes) | Self::Mapped(bytes)) = self;
        bytes
    }
}

/// A process's resident bytes by what they are for. The parts add up to the kernel's figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Resident {
    /// The blocks of the live heap.
    pub live: u64,
    /// The rest of the allocator's memory.
    pub free: u64,
    /// The stacks of threads.
    pub stacks: u64,
    /// Mapped files, code included.
    pub files: u64,
    /// Statics, and memory that the program has mapped by itself.
    pub other: u64,
    /// The memory of stackspy.
    pub own: u64,
    /// Whether the live heap has all blocks of the allocator. Otherwise `free` holds the others too.
    pub knows_all_blocks: bool,
}

impl Resident {
    /// The kernel's figure.
    pub fn total(&self) -> u64 {
        let Self { live, free, stacks, files, other, own, .. } = *self;
        [live, free, stacks, files, other, own].into_iter().saturating_sum()
    }

    /// The memory of two processes.
    #[must_use]
    pub fn plus(self, more: Self) -> Self {
        Self {
            live: self.live.saturating_add(more.live),
            free: self.free.saturating_add(more.free),
            stacks: self.stacks.saturating_add(more.stacks),
            files: self.files.saturating_add(more.files),
            other: self.other.saturating_add(more.other),
            own: self.own.saturating_add(more.own),
            knows_all_blocks: self.knows_all_blocks && more.knows_all_blocks,
        }
    }
}

/// What is known of a recording besides its stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The instrument.
    pub kind: Kind,
    /// The scope's or the program's name.
    pub name: String,
    /// Whose work the recording holds.
    pub extent: Extent,
    /// The program's build; unknown for files of other tools.
    pub build: Option<Build>,
    /// When the recording began.
    pub started: Option<SystemTime>,
    /// How long the recording ran.
    pub duration: Duration,
    /// The part of the original recording that this one was [cut](crate::Recording::cut) to.
    pub range: Option<Range<Duration>>,
    /// Calls of `dealloc`.
    pub frees: u64,
    /// The mean bytes between sampled allocations; `None` if exact.
    pub sample_every: Option<u64>,
    /// How the sampler ran, if it made the recording.
    pub sampling: Option<Sampling>,
    /// The memory of stackspy itself, if the recording is one process's live heap.
    pub own_memory: Option<OwnMemory>,
    /// The process's resident memory when a live heap was read, if that was measured.
    pub resident: Option<Resident>,
    /// Hints and caveats to print with the report.
    pub notes: Vec<String>,
    /// How often the measured work was repeated, if reports are to be divided by that.
    pub iterations: Option<NonZeroU64>,
    /// What is needed to name the frames later, if the program lacks names or lines.
    pub naming: Option<NamingContext>,
    /// The metric that leads unless another is asked for, if a pprof file has named one.
    pub default_metric: Option<Metric>,
    /// The columns of a recording of the kind [`Pprof`](Kind::Pprof).
    pub columns: Columns,
}

impl Facts {
    /// The heading of a metric in reports.
    pub fn title_of(&self, metric: Metric) -> String {
        self.columns.shown().map_or_else(|| metric.title().to_owned(), |column| column.title())
    }

    /// What a metric's values are divided by in reports.
    pub fn divisor(&self, metric: Metric) -> Option<NonZeroU64> {
        self.iterations.filter(|_| !metric.is_level())
    }
}

/// What naming frames needs to know of their process, besides its modules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct NamingContext {
    /// The folder that source paths are relative to.
    pub working_folder: String,
    /// What the paths of stackspy's own sources start with, if it was built from a checkout.
    pub checkout: Option<String>,
    /// The patterns of the functions that runtimes have declared their own.
    pub interpreter: Vec<String>,
    /// The patterns of the functions that belong to a runtime only where that runtime calls them.
    #[cfg_attr(feature = "serde", serde(default))]
    pub interpreter_dependencies: Vec<String>,
    /// The patterns of the functions that make a guest's values, each with the kind of value.
    #[cfg_attr(feature = "serde", serde(default))]
    pub constructors: Vec<(String, String)>,
}
