//! What every instrument hands over: named stacks with numbers, and the facts of the recording.
//!
//! The variants of its enums are words in saved files, and must keep their names.

pub(crate) mod frame;
pub(crate) mod identity;
pub mod labels;
pub mod metric;
pub mod path;
pub mod source;
pub(crate) mod tag;
pub mod time_axis;
pub mod timeline;

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;

use self::labels::{LabelSet, LabelTotals};
use self::timeline::{History, Timeline};
use crate::internals::EntryInternals;
use crate::settings::Presentation;
use crate::settings::selection::Selection;
use crate::views::selector::Selector;
use crate::{FrameData, Metric, StackTraceEntry, Values};

/// Which instrument made a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "json",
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
    /// Exact execution counts.
    Trace,
    /// Weights of unknown unit, read from a folded file.
    Folded,
}

impl Kind {
    /// The word for it in `STACKSPY` and in file names.
    pub fn name(self) -> &'static str {
        match self {
            Self::Alloc => "alloc",
            Self::Live => "live",
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::Trace => "trace",
            Self::Folded => "folded",
        }
    }

    /// Whether the profile is about memory.
    pub fn is_memory(self) -> bool {
        matches!(self, Self::Alloc | Self::Live)
    }

    /// Whether the profile is about time.
    pub fn is_time(self) -> bool {
        matches!(self, Self::Cpu | Self::Wall)
    }

    /// Whether such a profile has the metric.
    pub fn records(self, metric: Metric) -> bool {
        match metric {
            Metric::Samples => matches!(self, Self::Cpu | Self::Wall | Self::Folded),
            Metric::Millionths => self == Self::Folded,
            Metric::Nanoseconds => self.is_time(),
            Metric::Executions => self == Self::Trace,
            Metric::Allocations | Metric::Bytes | Metric::Reallocations => self.is_memory(),
            _ => self == Self::Live,
        }
    }

    /// The metric to use where there is room for only one.
    pub fn main_metric(self) -> Metric {
        match self {
            Self::Alloc | Self::Live => Metric::Bytes,
            Self::Cpu | Self::Wall => Metric::Nanoseconds,
            Self::Trace => Metric::Executions,
            Self::Folded => Metric::Samples,
        }
    }
}

/// Whose work a profile holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "json",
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
}

/// The Cargo profile that the program was built with, as far as it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "json",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Build {
    /// With debug assertions.
    Debug,
    /// Without.
    Release,
}

impl Build {
    /// That of the running program.
    pub const CURRENT: Self = if cfg!(debug_assertions) { Self::Debug } else { Self::Release };

    /// `debug` or `release`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Release => "release",
        }
    }
}

/// What made threads take samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "json",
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

/// What a blocked thread waited for, as its system call tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(
    feature = "json",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum WaitKind {
    /// A lock, or whatever else another thread gives: a message, a condition, its end.
    Lock,
    /// A file, a socket or a pipe.
    Io,
    /// Some time to pass.
    Sleep,
    /// A child, a signal, or what is not known.
    Other,
}

/// An index into [`Recording::frames`].
pub type FrameId = u32;

/// One distinct stack and what it weighs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// Innermost first, with nothing excluded yet.
    pub stack: Vec<FrameId>,
    /// The thread's name, if the recording tells threads apart.
    pub thread: Option<std::sync::Arc<str>>,
    /// The labels that the thread had entered.
    pub labels: LabelSet,
    /// For the wall time of a blocked thread.
    pub wait: Option<WaitKind>,
    /// The numbers.
    pub values: Values,
    /// How they divide over the recording's timeline.
    pub history: History,
}

/// What is known of a recording besides its stacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The instrument.
    pub kind: Kind,
    /// The scope's or the program's name.
    pub name: String,
    /// Whose work it holds.
    pub extent: Extent,
    /// Unknown for files of other tools.
    pub build: Option<Build>,
    /// When it began.
    pub started: Option<SystemTime>,
    /// How long it ran.
    pub duration: Duration,
    /// The part of the original recording that this one was [cut](Recording::cut) to.
    pub range: Option<Range<Duration>>,
    /// Calls of `dealloc`.
    pub frees: u64,
    /// The mean bytes between sampled allocations; `None` if exact.
    pub sample_every: Option<u64>,
    /// For profiles of the sampler.
    pub sampling: Option<Sampling>,
    /// Hints and caveats to print with the report.
    pub notes: Vec<String>,
    /// How often the measured work was repeated, if reports are to be divided by that.
    pub iterations: Option<NonZeroU64>,
    /// For a program that lacks names or lines.
    pub naming: Option<NamingContext>,
}

/// What naming frames needs to know of their process, besides its modules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "json", derive(serde::Serialize, serde::Deserialize))]
pub struct NamingContext {
    /// Source paths are given from here.
    pub working_folder: String,
    /// What the paths of stackspy's own sources start with, if it was built from a checkout.
    pub checkout: Option<String>,
    /// The patterns of the functions that runtimes have declared their own.
    pub interpreter: Vec<String>,
    /// Those of the functions that are theirs only where they call them.
    #[cfg_attr(feature = "json", serde(default))]
    pub interpreter_dependencies: Vec<String>,
    /// Those of the functions that make a guest's values, each with what it makes.
    #[cfg_attr(feature = "json", serde(default))]
    pub constructors: Vec<(String, String)>,
}

/// The contents of a [`Profile`](crate::Profile).
#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// What is known besides the stacks.
    pub facts: Facts,
    /// Every distinct frame.
    pub frames: Vec<StackTraceEntry>,
    /// Every stack.
    pub samples: Vec<Sample>,
    /// For live heaps and samples that have a time axis.
    pub timeline: Option<Timeline>,
    /// For recordings of all threads.
    pub label_totals: BTreeMap<LabelSet, LabelTotals>,
    /// Which frames make a context.
    pub selection: Selection,
    /// How to print it.
    pub presentation: Presentation,
}

impl Recording {
    /// The sums over all stacks.
    pub fn totals(&self) -> Values {
        self.samples.iter().map(|sample| &sample.values).sum()
    }

    /// What stacks are weighed by where there is room for only one metric.
    pub fn metric(&self) -> Metric {
        let has_decimals = self.facts.kind == Kind::Folded
            && self.samples.iter().any(|sample| sample.values.get(Metric::Millionths) > 0);
        let main = if has_decimals { Metric::Millionths } else { self.facts.kind.main_metric() };
        self.presentation.metric.unwrap_or(main)
    }

    /// Gives whole weights in millionths too, to add them to others that have decimals, or compare.
    pub fn add_decimals(&mut self) {
        for Sample { values, .. } in &mut self.samples {
            if values.get(Metric::Millionths) == 0 {
                values
                    .add(Metric::Millionths, values.get(Metric::Samples).saturating_mul(1_000_000));
            }
        }
    }

    /// Takes the standard library's table of threads out of what a process has left alive. It is
    /// never freed, and no leak.
    pub fn forget_thread_table(&mut self) {
        if self.facts.extent != Extent::Process {
            return;
        }
        let makes_table =
            |frame: &StackTraceEntry| frame.name().contains("::thread_info::set_current_info");
        let makes_table: Vec<bool> = self.frames.iter().map(makes_table).collect();
        for sample in &mut self.samples {
            if sample.stack.iter().any(|&id| makes_table[id as usize]) {
                sample.values = sample.values.without(&[Metric::LiveBlocks, Metric::LiveBytes]);
            }
        }
    }

    /// The frame with this id.
    pub fn frame(&self, id: FrameId) -> &StackTraceEntry {
        &self.frames[id as usize]
    }

    /// A function that gives the frames of a stack that the settings leave visible.
    pub fn visible_frames(&self) -> impl Fn(&[FrameId]) -> Vec<StackTraceEntry> {
        let selector = Selector::new(self);
        move |stack| selector.visible(stack).iter().map(|&id| self.frame(id).clone()).collect()
    }

    /// For each frame, the id of the first one that has the same `key`.
    pub(crate) fn classes<'a, K: std::hash::Hash + Eq>(
        &'a self,
        key: impl Fn(&'a StackTraceEntry) -> K,
    ) -> Vec<FrameId> {
        let mut first = HashMap::new();
        (0..).zip(&self.frames).map(|(id, frame)| *first.entry(key(frame)).or_insert(id)).collect()
    }
}

/// Gives each distinct frame an id.
#[derive(Default)]
pub struct FrameTable {
    frames: Vec<StackTraceEntry>,
    ids: HashMap<FrameData, FrameId>,
}

impl FrameTable {
    /// The id of `frame`, which is new if no frame so far agrees in every field.
    pub fn intern(&mut self, frame: &StackTraceEntry) -> FrameId {
        if let Some(&id) = self.ids.get(frame.data()) {
            return id;
        }
        let id = self.frames.len() as FrameId;
        self.ids.insert(frame.data().clone(), id);
        self.frames.push(frame.clone());
        id
    }

    /// The frames so far, by id.
    pub fn frames(&self) -> &[StackTraceEntry] {
        &self.frames
    }

    /// The frames, by id.
    pub fn into_frames(self) -> Vec<StackTraceEntry> {
        self.frames
    }
}
