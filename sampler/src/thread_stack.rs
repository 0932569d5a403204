//! One thread's present stack, as users get it.

use stackspy_model::StackTraceEntry;
use stackspy_process::Unrecorded;

/// One thread's answer to [`CpuSampler::take_sample`](crate::CpuSampler::take_sample).
///
/// ```
/// # use stackspy_sampler as stackspy;
/// # fn main() -> Result<(), stackspy::SamplerError> {
/// # if !cfg!(any(target_os = "linux", all(windows, target_arch = "x86_64"))) { return Ok(()) }
/// let sampler = stackspy::CpuSampler::builder().start()?;
/// for thread in sampler.take_sample() {
///     println!("{} is in {:?}", thread.name(), thread.frames().and_then(<[_]>::first));
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ThreadStack {
    pub(crate) id: u64,
    pub(crate) name: Unrecorded<String>,
    pub(crate) frames: Unrecorded<Option<Vec<StackTraceEntry>>>,
}

impl ThreadStack {
    /// The system's id of the thread.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The thread's name. The system keeps 15 bytes of it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The frames, top first, as the sampler's view and filter select them. `None` if the thread
    /// did not answer in time, as when it runs with signals blocked.
    pub fn frames(&self) -> Option<&[StackTraceEntry]> {
        self.frames.as_deref()
    }
}
