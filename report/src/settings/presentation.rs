//! How reports are shown.

use crate::{Metric, SourceFilter};

/// A number of frames or rows, or all of them. Any `usize` converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    /// No more than this many.
    AtMost(usize),
    /// No limit.
    All,
}

impl Limit {
    #[doc(hidden)]
    pub fn get(self) -> usize {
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
}

impl View {
    pub(crate) const NAMES: [(&str, Self); 7] = [
        ("contexts", Self::Contexts),
        ("sites", Self::Sites),
        ("histogram", Self::Histogram),
        ("calltree", Self::CallTree),
        ("tiers", Self::Tiers),
        ("guest", Self::Guest),
        ("native", Self::Native),
    ];
}

/// The settings that change how a report is shown. `None` and empty mean the default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presentation {
    /// Of views that exclude each other, the last one wins.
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
            // A width from the environment is the terminal's, and code may ask for another.
            width: self.width.or(other.width),
            name_size: other.name_size.or(self.name_size),
            number_size: other.number_size.or(self.number_size),
            bar_size: other.bar_size.or(self.bar_size),
            filter: self.filter.overridden_by(&other.filter),
        }
    }

    /// The last of `choices` that was asked for.
    pub(crate) fn chosen(&self, choices: &[View]) -> Option<View> {
        self.views.iter().rev().copied().find(|view| choices.contains(view))
    }

    /// The rows per histogram.
    pub fn rows(&self) -> usize {
        self.limit.map_or(10, Limit::get)
    }
}

/// Defines the builder methods for [`Presentation`], so that all instruments spell them alike.
/// The argument is the path of the field that holds it.
#[doc(hidden)]
#[macro_export]
macro_rules! presentation_methods {
    ($($field:ident).+) => {
        /// Adds a view (`STACKSPY_VIEW`).
        pub fn view(mut self, view: $crate::View) -> Self {
            $crate::unrecorded(|| self.$($field).+.views.push(view));
            self
        }

        /// Sets the rows per histogram; 0 prints totals only (`STACKSPY_LIMIT`, default 10).
        pub fn limit(mut self, rows: impl Into<$crate::Limit>) -> Self {
            self.$($field).+.limit = Some(rows.into());
            self
        }

        /// Sets which sites and guest frames are shown (`STACKSPY_FILTER_*`).
        pub fn filter(mut self, filter: $crate::SourceFilter) -> Self {
            self.$($field).+.filter = filter;
            self
        }

        /// Splits the report by thread name (`STACKSPY_BY_THREAD`).
        pub fn by_thread(mut self, by_thread: bool) -> Self {
            self.$($field).+.by_thread = Some(by_thread);
            self
        }

        /// Sets the width of a line. The default is `COLUMNS`, else the terminal's, else 100.
        pub fn width(mut self, columns: usize) -> Self {
            self.$($field).+.width = Some(columns);
            self
        }

        /// Sets the width of the name column (`STACKSPY_NAME_SIZE`).
        pub fn name_size(mut self, columns: usize) -> Self {
            self.$($field).+.name_size = Some(columns);
            self
        }

        /// Sets the width of the number columns (`STACKSPY_NUMBER_SIZE`).
        pub fn number_size(mut self, columns: usize) -> Self {
            self.$($field).+.number_size = Some(columns);
            self
        }

        /// Sets the width of the bars (`STACKSPY_BAR_SIZE`).
        pub fn bar_size(mut self, columns: usize) -> Self {
            self.$($field).+.bar_size = Some(columns);
            self
        }
    };
}

/// Defines the builder methods that choose frames, on the [`Selection`](crate::settings::selection::Selection)
/// in the given field.
#[doc(hidden)]
#[macro_export]
macro_rules! selection_methods {
    ($($field:ident).+) => {
        /// Drops frames whose path starts with these whole segments (`STACKSPY_EXCLUDE`).
        pub fn exclude(mut self, prefix: &str) -> Self {
            $crate::unrecorded(|| self.$($field).+.exclude.push(prefix.to_owned()));
            self
        }

        /// Sets whether frames of the standard library, libtest, hashbrown and libc are dropped.
        /// By default they are for allocations, and are not for samples.
        pub fn exclude_library(mut self, exclude: bool) -> Self {
            self.$($field).+.exclude_library = Some(exclude);
            self
        }
    };
    ($($field:ident).+, contexts) => {
        $crate::selection_methods!($($field).+);

        /// Sets the visible frames in an allocation context (`STACKSPY_CONTEXT_SIZE`, default 5).
        pub fn context_size(mut self, frames: impl Into<$crate::Limit>) -> Self {
            self.$($field).+.context_size = Some(frames.into());
            self
        }

        /// Counts only frames with such a path prefix toward the context size. The frames
        /// between them are kept (`STACKSPY_FOCUS`).
        pub fn focus(mut self, prefix: &str) -> Self {
            $crate::unrecorded(|| self.$($field).+.focus.push(prefix.to_owned()));
            self
        }
    };
}
