//! The sampler as users hold it.

use std::fmt;

use stackspy_model::{Facts, Kind, Recording};
use stackspy_process::{Unrecorded, gate, own_work};
use stackspy_report::{Profile, ProfileContents};
use stackspy_run::delivery;
use stackspy_stacks::guest::DetailRequest;

use crate::SamplerError;
use crate::plan::Plan;
use crate::sampling::{Detail, Sampling};
use crate::thread_stack::ThreadStack;

/// Samples the stacks of running threads, native and guest frames alike.
///
/// ```
/// # use stackspy_sampler as stackspy;
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # if !cfg!(any(target_os = "linux", all(windows, target_arch = "x86_64"))) { return Ok(()) }
/// use std::time::Duration;
///
/// let sampler = stackspy::CpuSampler::builder().period(Duration::from_millis(1)).start()?;
/// let sum: u64 = (0..5_000_000).map(std::hint::black_box).sum();
/// let profile = sampler.close();
/// println!("{profile}");
/// # Ok(()) }
/// ```
///
/// A sampler does not need stackspy's allocator. Several samplers can run at once.
#[must_use = "sampling ends when this is dropped"]
pub struct CpuSampler {
    active: Unrecorded<Option<ActiveSampler>>,
}

struct ActiveSampler {
    sampling: Sampling,
    prints: bool,
    _detail: DetailRequest,
}

impl CpuSampler {
    pub(crate) fn inert() -> Self {
        Self { active: Unrecorded::from(None) }
    }

    pub(crate) fn start(plan: Plan, prints: bool) -> Result<Self, SamplerError> {
        let _detail = DetailRequest::new(&plan.blank.presentation.filter);
        Ok(Self {
            active: Unrecorded::from(Some(ActiveSampler {
                sampling: Sampling::start(plan)?,
                prints,
                _detail,
            })),
        })
    }

    /// Lends the running sampler to `work`. This is never inlined: its frame tells which samples
    /// fell into the sampler's own work.
    #[inline(never)]
    fn with<T: Default>(&self, work: impl FnOnce(&Sampling) -> T) -> T {
        // The work stays on the caller's own stack, so that samples of this thread reach the
        // caller.
        let _own_work = gate::own_work();
        self.active.as_ref().map(|active| work(&active.sampling)).unwrap_or_default()
    }

    /// Whether the sampler has been started. One that `open` left inert does nothing.
    pub fn is_enabled(&self) -> bool {
        self.active.is_some()
    }

    /// Pauses or resumes. A paused sampler sends no signals.
    pub fn set_collecting(&self, collecting: bool) {
        self.with(|sampling| sampling.set_collecting(collecting));
    }

    /// Whether the sampler is collecting, or will be once its delay has passed.
    pub fn is_collecting(&self) -> bool {
        self.with(Sampling::is_collecting)
    }

    /// Forgets the samples so far.
    pub fn clear_data(&self) {
        self.with(Sampling::clear);
    }

    /// The profile so far. Sampling goes on.
    pub fn snapshot(&self) -> Profile {
        self.snapshot_in(Detail::Whole)
    }

    pub(crate) fn snapshot_in(&self, detail: Detail) -> Profile {
        profile_of(self.with(|sampling| sampling.snapshot(detail)))
    }

    /// The present stack of every thread of the process, whether collecting or not.
    ///
    /// The call waits half a second at most. A blocked thread is read from outside. Only where
    /// `/proc` refuses that does it get a signal, and a call that does not restart fails with
    /// `EINTR`.
    pub fn take_sample(&self) -> Vec<ThreadStack> {
        self.with(Sampling::take_sample)
    }

    /// Ends sampling and returns the profile, which is empty if the sampler was inert.
    pub fn close(mut self) -> Profile {
        profile_of(self.finish())
    }

    fn finish(&mut self) -> Option<Recording> {
        self.set_collecting(false);
        own_work(|| {
            let active = self.active.update(Option::take)?;
            let recording = active.sampling.snapshot(Detail::Whole)?;
            if active.prints {
                delivery::deliver(&recording);
            }
            Some(recording)
        })
    }
}

fn profile_of(recording: Option<Recording>) -> Profile {
    let empty = || Recording {
        facts: Facts { kind: Kind::Cpu, ..Facts::default() },
        ..Recording::default()
    };
    recording.unwrap_or_else(empty).into_profile()
}

impl Drop for CpuSampler {
    fn drop(&mut self) {
        if self.active.as_ref().is_some_and(|active| active.prints) {
            drop(profile_of(self.finish()));
        }
    }
}

impl fmt::Debug for CpuSampler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuSampler").field("is_enabled", &self.is_enabled()).finish()
    }
}
