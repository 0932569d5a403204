//! The profiler of wrapped futures, as users hold it.

use std::fmt;

use stackspy_model::{Facts, Kind, Recording};
use stackspy_process::{Unrecorded, own_work};
use stackspy_report::{Profile, ProfileContents};
use stackspy_run::delivery;

use super::recorder::Recorder;

/// Records where wrapped futures wait, which polls take long, and which futures are alive.
///
/// It sees every future of the process that is under [`Labels::wrap`](crate::Labels::wrap) or
/// [`wrap`](crate::wrap), on any runtime. `STACKSPY=async` runs one for the whole program.
///
/// ```
/// use stackspy::{AsyncSpy, Labels, View};
///
/// # fn block_on(future: impl Future) {
/// #     let _ = std::pin::pin!(future).poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
/// # }
/// # async fn check_out() {}
/// let spy = AsyncSpy::builder().view(View::Awaits).start();
/// block_on(Labels::new().with("route", "/checkout").wrap(check_out()));
/// println!("{}", spy.close());
/// ```
///
/// It does not need stackspy's allocator. Several can run at once.
#[must_use = "recording ends when this is dropped"]
pub struct AsyncSpy {
    pub(super) recorder: Unrecorded<Option<Recorder>>,
    pub(super) prints: bool,
}

impl AsyncSpy {
    /// Whether the profiler records. One that `open` left inert does nothing.
    pub fn is_enabled(&self) -> bool {
        self.recorder.is_some()
    }

    /// The profile so far. Recording goes on.
    pub fn snapshot(&self) -> Profile {
        self.recorder.with(|recorder| profile_of(recorder.as_ref().and_then(Recorder::snapshot)))
    }

    /// Ends recording and returns the profile, which is empty if the profiler was inert.
    pub fn close(mut self) -> Profile {
        self.finish()
    }

    fn finish(&mut self) -> Profile {
        own_work(|| {
            let recording = self.recorder.update(Option::take).and_then(|it| it.snapshot());
            recording.iter().filter(|_| self.prints).for_each(delivery::deliver);
            profile_of(recording)
        })
    }
}

fn profile_of(recording: Option<Recording>) -> Profile {
    let facts = Facts { kind: Kind::Async, ..Facts::default() };
    recording.unwrap_or(Recording { facts, ..Recording::default() }).into_profile()
}

impl Drop for AsyncSpy {
    fn drop(&mut self) {
        if self.prints && self.is_enabled() {
            drop(self.finish());
        }
    }
}

impl fmt::Debug for AsyncSpy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncSpy").field("is_enabled", &self.is_enabled()).finish()
    }
}
