//! How reports are shown.

use crate::internals::FilterInternals;
use crate::{Metric, SourceFilter};

/// A number of frames or rows, or all of them. Any `usize` converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// No more than this many.
    AtMost(usize),
    /// No limit.
    All,
}

/// What stackspy's own crates need of a limit. `stackspy` does not export it.
pub trait LimitInternals: Sized {
    /// The number; `usize::MAX` for all.
    fn get(self) -> usize;
}

#[doc(hidden)]
impl LimitInternals for Limit {
    fn get(self) -> usize {
        match self {
            Self::AtMost(count) => count,
            Self::All => usize::MAX,
        }
    }
}

impl From<usize> for Limit {
    fn from(count: usize) -> Self {
        Self::AtMost(count)
    }
}

/// A way to print a report. Views combine: `CallTree` with `Tiers` and `Guest`, for example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum View {
    /// Allocations per call context: a histogram for bytes and one for instances.
    Contexts,
    /// Allocations per site, each with its main caller.
    Sites,
    /// Total and self weight per function.
    Histogram,
    /// Callers above their callees.
    CallTree,
    /// Adds each tier's share to the histogram or call tree.
    Tiers,
    /// Guest frames only.
    Guest,
    /// Native frames only, the interpreter's included.
    Native,
    /// A live heap or samples over time, with the heaviest sites or functions.
    Timeline,
    /// The sites of a live heap that keep growing, above those that grew once.
    Growth,
    /// Wall time off the processor, by the user's frame and the kind of wait.
    Blocked,
    /// A live heap by the type of its blocks.
    Types,
    /// The sites of a live heap by how long their blocks live.
    Lifetimes,
    /// What a process's resident memory is for.
    Resident,
    /// A scanned heap as a tree, from each static, thread-local and stack frame to what it keeps alive.
    Holders,
    /// The blocks of a scanned heap that nothing reaches.
    Lost,
    /// The spare capacity of a scanned heap's containers, and the cost of their growth.
    Capacity,
    /// The time that wrapped futures were suspended, by the await and the kind of wait.
    Awaits,
    /// The polls of futures that kept their thread for long, with what they did.
    Polls,
    /// The wrapped futures that are alive, by where they were wrapped and where they wait.
    Tasks,
}

/// What stackspy's own crates need of a view. `stackspy` does not export it.
pub trait ViewInternals: Sized {
    /// The words for all views in variables, in saved files and on the command line.
    const NAMES: [(&str, Self); 19];
}

#[doc(hidden)]
impl ViewInternals for View {
    const NAMES: [(&str, Self); 19] = [
        ("contexts", Self::Contexts),
        ("sites", Self::Sites),
        ("histogram", Self::Histogram),
        ("calltree", Self::CallTree),
        ("tiers", Self::Tiers),
        ("guest", Self::Guest),
        ("native", Self::Native),
        ("timeline", Self::Timeline),
        ("growth", Self::Growth),
        ("blocked", Self::Blocked),
        ("types", Self::Types),
        ("lifetimes", Self::Lifetimes),
        ("resident", Self::Resident),
        ("holders", Self::Holders),
        ("lost", Self::Lost),
        ("capacity", Self::Capacity),
        ("awaits", Self::Awaits),
        ("polls", Self::Polls),
        ("tasks", Self::Tasks),
    ];
}

/// The settings that change how a report is shown. `None` and empty mean the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presentation {
    /// The views to print. Of views that exclude each other, the last one wins.
    pub views: Vec<View>,
    /// What to weigh stacks by where there is room for only one metric.
    pub metric: Option<Metric>,
    /// Rows per histogram.
    pub limit: Option<Limit>,
    /// Whether to print the histograms of bytes.
    pub bytes: Option<bool>,
    /// Whether to print the histogram of instances.
    pub instances: Option<bool>,
    /// Whether to print each thread apart.
    pub by_thread: Option<bool>,
    /// The key of the label whose values are printed apart.
    pub by_label: Option<String>,
    /// Whether a page holds the lines of source around its hot frames.
    pub source: Option<bool>,
    /// The width of a line.
    pub width: Option<usize>,
    /// The width of the name column.
    pub name_size: Option<usize>,
    /// The width of each number column.
    pub number_size: Option<usize>,
    /// The width of the bar.
    pub bar_size: Option<usize>,
    /// Which sites and guest frames are shown.
    pub filter: SourceFilter,
}

impl Presentation {
    /// These settings, except where `other` has its own.
    #[must_use]
    pub fn overridden_by(&self, other: &Self) -> Self {
        Self {
            views: [&self.views[..], &other.views].concat(),
            metric: other.metric.or(self.metric),
            limit: other.limit.or(self.limit),
            bytes: other.bytes.or(self.bytes),
            instances: other.instances.or(self.instances),
            by_thread: other.by_thread.or(self.by_thread),
            by_label: other.by_label.clone().or_else(|| self.by_label.clone()),
            source: other.source.or(self.source),
            // A width from the environment is the terminal's, and code may ask for another.
            width: self.width.or(other.width),
            name_size: other.name_size.or(self.name_size),
            number_size: other.number_size.or(self.number_size),
            bar_size: other.bar_size.or(self.bar_size),
            filter: self.filter.overridden_by(&other.filter),
        }
    }

    /// The last of `choices` that was asked for.
    pub fn chosen(&self, choices: &[View]) -> Option<View> {
        self.views.iter().rev().copied().find(|view| choices.contains(view))
    }

    /// The rows per histogram.
    pub fn rows(&self) -> usize {
        self.limit.map_or(10, Limit::get)
    }
}
