//! The settings of an allocation scope.

use stackspy_process::gate::Quiet;
use stackspy_process::unrecorded;
use stackspy_report::model::Extent;
use stackspy_report::settings::Presentation;
use stackspy_report::settings::environment::Instrument;
use stackspy_report::settings::selection::Selection;
use stackspy_report::settings::startup::environment;
use stackspy_report::{delivery, presentation_methods, selection_methods};

use crate::AllocSpy;

/// The global allocator is not stackspy's, so nothing could be recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "stackspy is not the global allocator. Add this line to the program or test: \
     #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();"
)]
#[non_exhaustive]
pub struct NotInstalled;

impl NotInstalled {
    /// Tells the user, once in a process.
    pub(crate) fn warn(self) {
        use std::sync::atomic::{AtomicBool, Ordering};
        static WARNED: AtomicBool = AtomicBool::new(false);
        if !WARNED.swap(true, Ordering::Relaxed) {
            unrecorded(|| delivery::warn(&self.to_string()));
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) extent: Extent,
    pub(crate) live: Option<bool>,
    /// `Some(0)` is exact, whatever the environment says.
    pub(crate) sample_every: Option<u64>,
    /// Capture whole stacks, though the report shows contexts.
    pub(crate) whole_stacks: bool,
    /// Only the totals are wanted.
    pub(crate) is_stackless: bool,
    pub(crate) selection: Selection,
    pub(crate) presentation: Presentation,
}

impl Settings {
    /// An exact scope of this thread.
    pub(crate) fn exact(name: &str) -> Self {
        Self { name: name.to_owned(), sample_every: Some(0), ..Self::default() }
    }

    /// Code wins on what is recorded, and the environment on how it is shown.
    pub(crate) fn with_environment(mut self) -> Self {
        let environment = environment();
        self.selection = self.selection.or(&environment.selection);
        self.selection.exclude_library.get_or_insert(true);
        self.presentation = self.presentation.overridden_by(&environment.presentation);
        self.sample_every = self.sample_every.or(environment.sample_every);
        if self.selection.context_size.is_none() {
            self.whole_stacks |= self.sample_every.is_some_and(|mean| mean > 0);
        }
        self
    }

    /// The settings of a scope that the environment switches on, if it does.
    pub(crate) fn if_switched_on(mut self) -> Option<Self> {
        let environment = environment();
        let is_live = environment.has(Instrument::Live);
        self.live.get_or_insert(is_live);
        self = self.with_environment();
        self.whole_stacks |=
            self.selection.context_size.is_none() && environment.wants_whole_stacks();
        (is_live || environment.has(Instrument::Alloc)).then_some(self)
    }
}

/// Sets up an [`AllocSpy`].
///
/// On what is recorded, these methods win over the environment. On how it is shown, the
/// environment wins, so that a failing job can be asked for more rows.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AllocSpyBuilder {
    settings: Quiet<Settings>,
}

impl AllocSpyBuilder {
    /// Names the scope in its report.
    pub fn name(mut self, name: &str) -> Self {
        unrecorded(|| self.settings.name = name.to_owned());
        self
    }

    /// Watches every thread, and not only the one that opens the scope.
    pub fn all_threads(mut self, all: bool) -> Self {
        self.settings.extent = if all { Extent::AllThreads } else { Extent::ThisThread };
        self
    }

    /// Counts only what runs through the scope's [`handle`](AllocSpy::handle), and not the rest of
    /// the thread that opens it. For a thread that also polls other tasks.
    pub fn entered_only(mut self) -> Self {
        self.settings.extent = Extent::EnteredThreads;
        self
    }

    /// Follows each block until it is freed: peak, bytes left, temporaries and sizes.
    pub fn live(mut self, live: bool) -> Self {
        self.settings.live = Some(live);
        self
    }

    /// Records one allocation in about this many bytes, with its whole stack, and reports
    /// estimates. 0 is exact (`STACKSPY_SAMPLE_EVERY`).
    pub fn sample_every(mut self, bytes: u64) -> Self {
        self.settings.sample_every = Some(bytes);
        self
    }

    /// Switches the histograms of bytes on or off (`STACKSPY_BYTES`).
    pub fn show_bytes(mut self, show: bool) -> Self {
        self.settings.presentation.bytes = Some(show);
        self
    }

    /// Switches the histogram of instances on or off (`STACKSPY_INSTANCES`).
    pub fn show_instances(mut self, show: bool) -> Self {
        self.settings.presentation.instances = Some(show);
        self
    }

    selection_methods!(settings.selection, contexts);
    presentation_methods!(settings.presentation);

    /// Starts recording, whatever the environment says. The scope prints nothing.
    pub fn start(mut self) -> Result<AllocSpy, NotInstalled> {
        let settings = unrecorded(|| {
            if self.settings.name.is_empty() {
                self.settings.name = "scope".to_owned();
            }
            std::mem::take(&mut *self.settings).with_environment()
        });
        AllocSpy::start(settings, false)
    }

    /// Like [`AllocSpy::open`], with these settings.
    pub fn open(self, name: &str) -> AllocSpy {
        let environment = environment();
        if environment.instruments.is_empty() {
            return AllocSpy::inert();
        }
        let settings = unrecorded(|| {
            let settings = std::mem::take(&mut *self.name(name).settings);
            settings.if_switched_on().filter(|_| environment.selects_scope(name))
        });
        let started = settings.map(|settings| AllocSpy::start(settings, true));
        started.and_then(|spy| spy.map_err(NotInstalled::warn).ok()).unwrap_or_else(AllocSpy::inert)
    }
}
