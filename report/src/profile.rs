//! The public face of a recording.

use std::fmt;
use std::num::NonZeroU64;
use std::path::Path;

use stackspy_model::{Metric, Recording, SaturatingSum, Values};
use stackspy_process::{Unrecorded, own_work, write_unrecorded};

use crate::views::context;
use crate::views::rows::{self, Roots};
use crate::views::selector::Selector;
use crate::{Context, Coverage, FileError, FileErrorInternals, ProfileRow, Site, formats, text};

/// Named stacks with their weights: what every instrument produces, and every format is made from.
///
/// A profile prints as a report that fits the terminal. The methods that take `self` change how,
/// and lose nothing that was recorded.
///
/// ```no_run
/// # mod stackspy { pub use {stackspy_model::*, stackspy_report::*}; }
/// use stackspy::{Profile, View};
///
/// let profile = Profile::load("cpu.json")?;
/// for row in profile.histogram().iter().take(3) {
///     println!("{}: {} ns", row.entry(), row.self_weight());
/// }
/// profile.save("cpu.html")?;
/// println!("{}", profile.view(View::CallTree).limit(20));
/// # Ok::<(), stackspy::FileError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Profile {
    recording: Unrecorded<Recording>,
}

/// Turns a recording into a [`Profile`] and back. `stackspy` does not export it.
pub trait ProfileContents {
    /// The recording in its public form.
    fn into_profile(self) -> Profile;

    /// The contents of a profile.
    fn of(profile: &Profile) -> &Self;

    /// The contents of a profile, without a copy.
    fn from_profile(profile: Profile) -> Self;
}

impl ProfileContents for Recording {
    fn into_profile(self) -> Profile {
        Profile { recording: self.into() }
    }

    fn of(profile: &Profile) -> &Self {
        &profile.recording
    }

    fn from_profile(profile: Profile) -> Self {
        profile.recording.consume(|recording| recording)
    }
}

impl Profile {
    /// The name of the scope or program.
    pub fn name(&self) -> &str {
        &self.recording.facts.name
    }

    /// The sum of a metric over all stacks, whatever the filter hides.
    pub fn total(&self, metric: Metric) -> u64 {
        let values = self.recording.samples.iter().map(|sample| &sample.values);
        values.map(|values| Values::get(values, metric)).saturating_sum()
    }

    /// The allocation contexts that pass the filter, most bytes first.
    pub fn contexts(&self) -> Vec<Context> {
        self.recording.with(|recording| context::contexts(recording).0)
    }

    /// The allocation sites that pass the filter, most bytes first.
    pub fn sites(&self) -> Vec<Site> {
        self.recording.with(|recording| context::sites(context::contexts(recording).0))
    }

    /// Each function with its total and self weight, most self weight first. With
    /// [`by_thread`](Self::by_thread), each thread has its own rows.
    pub fn histogram(&self) -> Vec<ProfileRow> {
        self.recording
            .with(|recording| rows::histogram(&Selector::new(recording), recording.metric()))
    }

    /// Each call path: a caller comes before its callees, which are one deeper, heaviest first.
    pub fn call_tree(&self) -> Vec<ProfileRow> {
        self.recording
            .with(|recording| rows::call_tree(&Selector::new(recording), Roots::OutermostFrames))
    }

    /// Which lines and functions ran, for a profile of the tracer.
    pub fn coverage(&self) -> Coverage {
        self.recording.with(Coverage::of)
    }

    /// The samples that were due and could not be stored. Their time is still in the totals.
    pub fn lost_samples(&self) -> u64 {
        self.recording.facts.sampling.map_or(0, |sampling| sampling.lost)
    }

    /// Writes the profile in the format that the extension names. The file is written whole or
    /// not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.recording.with(|recording| formats::save(recording, path.as_ref()))
    }

    /// Reads a saved `.json` profile, or the pprof file or folded stacks of any tool. Of folded
    /// stacks with two weights, it takes the second.
    ///
    /// In `stackspy-alloc-spy`, it fails without the feature `json`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        own_work(|| match formats::load(path.as_ref())? {
            loaded if loaded.is_net_change => {
                let cause =
                    "it has negative values, as a difference does; `stackspy show` reads it";
                Err(FileError::reading(path.as_ref(), std::io::Error::other(cause)))
            }
            loaded => Ok(loaded.recording.into_profile()),
        })
    }

    /// The profile in pprof's gzipped format, to serve or upload.
    #[cfg(feature = "pprof")]
    pub fn to_pprof(&self) -> Vec<u8> {
        self.recording.with(|recording| {
            let mut bytes = Vec::new();
            // Writing to a `Vec` cannot fail.
            let _ = crate::Format::Pprof.write(recording, &mut bytes);
            bytes
        })
    }

    /// Sets what reports rank by, and what folded files and flame graphs weigh stacks by.
    /// The default is bytes for allocations, time for samples and executions for traces.
    pub fn metric(mut self, metric: Metric) -> Self {
        self.recording.update(|recording| recording.presentation.metric = Some(metric));
        self
    }

    /// Divides what is printed by the number of times that the work ran, as in a benchmark. 0
    /// undoes that. The peak, the bytes left and all that methods return stay totals.
    ///
    /// A saved `.json` file keeps the number, so `stackspy diff` compares runs of any length.
    pub fn per_iteration(mut self, iterations: u64) -> Self {
        self.recording.update(|recording| recording.facts.iterations = NonZeroU64::new(iterations));
        self
    }

    stackspy_model::presentation_methods!(recording);
    stackspy_model::selection_methods!(recording, contexts);
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_unrecorded(f, || text::render(&self.recording, false))
    }
}
