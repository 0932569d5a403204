//! The settings of an allocation scope.

use stackspy_model::{Extent, Presentation, Selection, View};
use stackspy_process::preloaded::is_preloaded;
use stackspy_run::{Mode, environment};

stackspy_process::if_linux_port!({
    const CAN_SCAN: bool = true;
} else {
    const CAN_SCAN: bool = false;
});

/// When a live heap is scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scans {
    /// For each report, and at peaks.
    AlsoAtPeaks,
    /// For a budget's verdict.
    ForBudget,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ScopeSettings {
    pub(crate) name: String,
    pub(crate) extent: Extent,
    pub(crate) live: Option<bool>,
    pub(crate) scans: Option<Scans>,
    pub(crate) exact_peak: Option<bool>,
    /// The mean bytes between samples. `Some(0)` is exact, whatever the environment says.
    pub(crate) sample_every: Option<u64>,
    /// Whether stacks are captured whole, though the report shows contexts.
    pub(crate) whole_stacks: bool,
    /// Whether only the totals are wanted.
    pub(crate) is_stackless: bool,
    /// Whether the environment has switched the scope on, and gets its report.
    pub(crate) is_printed: bool,
    /// Whether the standard library's own allocations fail to reach the hook.
    pub(crate) misses_library: bool,
    pub(crate) selection: Selection,
    pub(crate) presentation: Presentation,
}

impl ScopeSettings {
    /// An exact scope of this thread.
    pub(crate) fn exact(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            exact_peak: Some(true),
            sample_every: Some(0),
            ..Self::default()
        }
    }

    /// Adds the environment's settings. Code wins on what is recorded, and the environment on how
    /// it is shown.
    pub(crate) fn with_environment(mut self) -> Self {
        let environment = environment();
        self.selection = self.selection.or(&environment.selection);
        self.selection.exclude_library.get_or_insert(true);
        self.presentation = self.presentation.overridden_by(&environment.presentation);
        self.exact_peak = self.exact_peak.or(environment.exact_peak);
        self.sample_every = self.sample_every.or(environment.sample_every);
        if self.selection.context_size.is_none() {
            self.whole_stacks |= self.sample_every.is_some_and(|mean| mean > 0);
            // Too few stacks are drawn to tell the callers in each step of time.
            self.whole_stacks |= self.live == Some(true) && self.wants_time_axis();
        }
        // The user's nearest frame may lie any number of frames out.
        self.whole_stacks |= self.selection.mine == Some(true) || self.scans.is_some();
        if self.scans.is_some() {
            self.live = Some(true);
        }
        self
    }

    /// Why a heap with these settings cannot be scanned, if it cannot.
    pub(crate) fn obstacle_to_scans(&self) -> Option<&'static str> {
        if !CAN_SCAN {
            Some("that needs Linux, on x86-64 or aarch64")
        } else if self.sample_every.is_some_and(|mean| mean > 0) {
            Some(
                "that needs every block, and this heap is sampled. Leave out STACKSPY_SAMPLE_EVERY",
            )
        } else {
            None
        }
    }

    /// Whether a report or file would show a time axis. Keeping one takes a thread.
    pub(crate) fn wants_time_axis(&self) -> bool {
        let shows_time = |view: &View| matches!(view, View::Timeline | View::Growth);
        self.presentation.views.iter().any(shows_time)
            || self.is_printed && environment().wants_time_axis()
    }

    /// The settings of a scope that the environment switches on, if it does.
    pub(crate) fn if_switched_on(mut self) -> Option<Self> {
        let environment = environment();
        let is_live = environment.has(Mode::Live);
        self.live.get_or_insert(is_live);
        if environment.scans_heap && self.live == Some(true) {
            self.scans = Some(Scans::AlsoAtPeaks);
        }
        self.is_printed = true;
        self = self.with_environment();
        self.whole_stacks |=
            self.selection.context_size.is_none() && environment.wants_whole_stacks();
        // Only names tell where a context ends, and a preloaded library has none.
        self.whole_stacks |= is_preloaded();
        (is_live || environment.has(Mode::Alloc)).then_some(self)
    }
}
