//! A running sampler.
//!
//! The platform's signal handler walks the interrupted stack into the [`inbox`]. A thread of ours
//! lets the [`collector`] empty that, [`weights`] each sample, and sums the stacks.

mod collector;
mod inbox;
mod linux;
mod routes;
mod sums;
mod tickets;
mod weights;

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use stackspy_process::threads::OwnThread;
use stackspy_process::{Generation, lock};
use stackspy_report::model::Recording;

use self::collector::Collector;
use crate::builder::Plan;
use crate::{SamplerError, ThreadStack};

/// `None` tells the collector's thread to end.
type Shared = (Mutex<Option<Collector>>, Condvar);

/// A running sampler.
pub(crate) struct Sampling {
    shared: Arc<Shared>,
    thread: Option<OwnThread>,
    generation: Generation,
}

impl Sampling {
    pub(crate) fn start(plan: Plan) -> Result<Self, SamplerError> {
        let shared = Arc::new((Mutex::new(Some(Collector::new(plan)?)), Condvar::new()));
        let for_thread = shared.clone();
        // Before any clock runs, so that the thread inherits no perf event.
        let thread =
            OwnThread::spawn(move || collect(&for_thread)).map_err(system("start its thread"))?;
        let id = thread.id;
        let sampling = Self { shared, thread: Some(thread), generation: Generation::current() };
        sampling
            .with(|collector| collector.begin(id))
            .transpose()
            .map_err(system("set a timer"))?;
        Ok(sampling)
    }

    /// `None` in a forked child, where the collector is the parent's.
    fn with<T>(&self, work: impl FnOnce(&mut Collector) -> T) -> Option<T> {
        self.generation.is_current().then(|| lock(&self.shared.0).as_mut().map(work))?
    }

    pub(crate) fn set_collecting(&self, collecting: bool) {
        self.with(|collector| collector.set_collecting(collecting));
    }

    pub(crate) fn is_collecting(&self) -> bool {
        self.with(|collector| collector.is_collecting()) == Some(true)
    }

    pub(crate) fn clear(&self) {
        self.with(Collector::clear);
    }

    pub(crate) fn snapshot(&self) -> Option<Recording> {
        // Naming takes long, so the collector is released first.
        self.with(Collector::snapshot).map(sums::Unnamed::named)
    }

    pub(crate) fn take_sample(&self) -> Vec<ThreadStack> {
        self.with(Collector::take_sample).map(sums::Answers::named).unwrap_or_default()
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        if self.generation.is_current() {
            drop(lock(&self.shared.0).take());
            self.shared.1.notify_one();
            self.thread.take().into_iter().for_each(OwnThread::join);
        }
        // In a forked child, the lost thread's reference keeps the parent's clocks from being
        // dropped, which would stop them in the parent too.
    }
}

fn collect((collector, wake): &Shared) {
    let mut held = collector.lock().unwrap_or_else(PoisonError::into_inner);
    while let Some(collector) = held.as_mut() {
        let pause = collector.poll();
        held = wake.wait_timeout(held, pause).unwrap_or_else(PoisonError::into_inner).0;
    }
}

fn system(action: &'static str) -> impl Fn(std::io::Error) -> SamplerError {
    move |cause| SamplerError::System { action, cause }
}
