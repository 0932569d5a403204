//! The settings of a profiler of wrapped futures.

use stackspy_model::{
    Build, Extent, Facts, Kind, Presentation, Recording, Selection, presentation_methods,
    selection_methods,
};
use stackspy_process::Unrecorded;
use stackspy_run::{Mode, environment};

use super::AsyncSpy;
use super::recorder::Recorder;

#[derive(Clone, Debug, Default)]
struct AsyncSettings {
    name: Option<String>,
    selection: Selection,
    presentation: Presentation,
}

/// Sets up an [`AsyncSpy`]. On how a profile is shown, the environment wins over these methods.
///
/// ```
/// let spy = stackspy::AsyncSpy::builder().name("checkout").by_label("route").start();
/// println!("{}", spy.close());
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AsyncSpyBuilder {
    settings: Unrecorded<AsyncSettings>,
}

impl AsyncSpy {
    /// Opens a profiler that obeys the environment. It records if `STACKSPY` names `async` and
    /// `STACKSPY_SCOPE` allows the name, and then reports when it ends.
    pub fn open(name: &str) -> Self {
        Self::builder().open(name)
    }

    /// A builder with every setting.
    pub fn builder() -> AsyncSpyBuilder {
        AsyncSpyBuilder::default()
    }
}

impl AsyncSpyBuilder {
    /// Names the profile.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.update(|settings| settings.name = Some(name.to_owned()));
        self
    }

    selection_methods!(settings);
    presentation_methods!(settings);

    /// Starts recording, whatever the environment says. The profiler prints nothing.
    pub fn start(self) -> AsyncSpy {
        self.start_over(Extent::AllThreads)
    }

    /// Like [`AsyncSpy::open`], with these settings.
    pub fn open(self, name: &str) -> AsyncSpy {
        if !environment().has(Mode::Async) || !environment().selects_scope(name) {
            return AsyncSpy { recorder: None.into(), prints: false };
        }
        let mut spy = self.name(name).start();
        spy.prints = true;
        spy
    }

    pub(super) fn start_over(self, extent: Extent) -> AsyncSpy {
        let recorder = self.settings.with(|settings| Recorder::start(settings.blank(extent)));
        AsyncSpy { recorder: Some(recorder).into(), prints: false }
    }
}

impl AsyncSettings {
    fn blank(&self, extent: Extent) -> Recording {
        let name = self.name.clone().unwrap_or_else(stackspy_process::process_title);
        let (kind, build) = (Kind::Async, Some(Build::CURRENT));
        Recording {
            facts: Facts { kind, name, extent, build, ..Facts::default() },
            selection: self.selection.or(&environment().selection),
            presentation: self.presentation.overridden_by(&environment().presentation),
            ..Recording::default()
        }
    }
}
