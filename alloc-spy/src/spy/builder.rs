//! How users set up an allocation scope.

use stackspy_model::{Extent, presentation_methods, selection_methods};
use stackspy_process::Unrecorded;
use stackspy_run::environment;

use crate::scope::{Scans, ScopeSettings};
use crate::{AllocSpy, NotInstalled, SharedAllocSpy};

/// Sets up an [`AllocSpy`].
///
/// On what is recorded, these methods win over the environment. On how it is shown, the
/// environment wins, so that a failing job can be asked for more rows.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() -> Result<(), stackspy::NotInstalled> {
/// let spy = stackspy::AllocSpy::builder().name("cache").live(true).context_size(2).start()?;
/// let cache = std::hint::black_box(vec![0u8; 4096]);
/// assert_eq!(spy.close().unwrap().live_bytes(), Some(4096));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AllocSpyBuilder {
    settings: Unrecorded<ScopeSettings>,
}

impl AllocSpy {
    /// Opens a scope that obeys the environment. It records if `STACKSPY` names `alloc` or
    /// `live` and `STACKSPY_SCOPE` allows the name, and then reports when it ends.
    pub fn open(name: &str) -> Self {
        Self::builder().open(name)
    }

    /// A builder with every setting.
    pub fn builder() -> AllocSpyBuilder {
        AllocSpyBuilder::default()
    }
}

impl AllocSpyBuilder {
    /// Names the scope in its report.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.update(|settings| settings.name = name.to_owned());
        self
    }

    /// Watches every thread, and not only the one that opens the scope.
    pub fn all_threads(mut self, all: bool) -> Self {
        self.settings.update(|settings| {
            settings.extent = if all { Extent::AllThreads } else { Extent::ThisThread }
        });
        self
    }

    /// Counts only what runs through the scope's [`handle`](AllocSpy::handle), and not the rest of
    /// the thread that opens it. Use it on a thread that also polls other tasks.
    pub fn entered_only(mut self) -> Self {
        self.settings.update(|settings| settings.extent = Extent::EnteredThreads);
        self
    }

    /// Follows each block until it is freed: peak, bytes left, temporaries and sizes.
    pub fn live(mut self, live: bool) -> Self {
        self.settings.update(|settings| settings.live = Some(live));
        self
    }

    /// Keeps the live heap, and scans it for each report and at its peak: who holds each block, which are
    /// lost, and how full containers are (`STACKSPY=holders`). That needs Linux and an exact heap;
    /// otherwise the report has a note.
    pub fn holders(mut self, scans: bool) -> Self {
        self.settings.update(|settings| settings.scans = scans.then_some(Scans::AlsoAtPeaks));
        self
    }

    /// With `false`, busy threads report to the live heap in batches. They then do not slow each
    /// other down, and the report says how much higher the true peak may be
    /// (`STACKSPY_EXACT_PEAK`). The default is `true`, except for the process-wide run.
    pub fn exact_peak(mut self, exact: bool) -> Self {
        self.settings.update(|settings| settings.exact_peak = Some(exact));
        self
    }

    /// Records one allocation in about this many bytes, with its whole stack, and reports
    /// estimates. 0 is exact (`STACKSPY_SAMPLE_EVERY`).
    pub fn sample_every(mut self, bytes: u64) -> Self {
        self.settings.update(|settings| settings.sample_every = Some(bytes));
        self
    }

    /// Switches the histograms of bytes on or off (`STACKSPY_BYTES`).
    pub fn show_bytes(mut self, show: bool) -> Self {
        self.settings.update(|settings| settings.presentation.bytes = Some(show));
        self
    }

    /// Switches the histogram of instances on or off (`STACKSPY_INSTANCES`).
    pub fn show_instances(mut self, show: bool) -> Self {
        self.settings.update(|settings| settings.presentation.instances = Some(show));
        self
    }

    selection_methods!(settings, contexts);
    presentation_methods!(settings);

    /// Starts recording, whatever the environment says. The scope prints nothing.
    pub fn start(self) -> Result<AllocSpy, NotInstalled> {
        AllocSpy::start(|| self.into_settings())
    }

    /// Like [`start`](Self::start), for a scope that any thread can read and close. It watches all
    /// threads, unless it is [`entered_only`](Self::entered_only).
    pub fn start_shared(self) -> Result<SharedAllocSpy, NotInstalled> {
        let is_entered_only = self.settings.extent == Extent::EnteredThreads;
        let builder = if is_entered_only { self } else { self.all_threads(true) };
        SharedAllocSpy::start(|| builder.into_settings())
    }

    fn into_settings(self) -> ScopeSettings {
        let named = if self.settings.name.is_empty() { self.name("scope") } else { self };
        named.settings.consume(ScopeSettings::with_environment)
    }

    /// Like [`AllocSpy::open`], with these settings.
    pub fn open(self, name: &str) -> AllocSpy {
        let environment = environment();
        if environment.modes.is_empty() {
            return AllocSpy::inert();
        }
        let settings = self.name(name).settings.consume(|settings| {
            settings.if_switched_on().filter(|_| environment.selects_scope(name))
        });
        let started = settings.map(|settings| AllocSpy::start(|| settings));
        started.and_then(|spy| spy.map_err(NotInstalled::warn).ok()).unwrap_or_else(AllocSpy::inert)
    }
}
