//! How a runtime reports its compilations, and the sums over them.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use stackspy_process::{InheritedLock, Unrecorded, os, own_work};

use crate::subscription::Listeners;
use crate::{CompilationEvent, CompilationLog, CompilationStage, Subscription};

/// The log keeps this many of the latest events.
const LOGGED_EVENTS: usize = 100_000;

/// An engine's compilation events. Clones share the events, and any thread may use them.
///
/// ```
/// # mod stackspy { pub use {stackspy_model::*, stackspy_probe::{self as probe, *}}; }
/// let engine = stackspy::probe::Engine::new();
/// let queued = engine.compilations().queue("fib", 1, "called 1,000 times");
/// std::thread::spawn(move || queued.start().finish()).join().unwrap();
///
/// assert_eq!(engine.compilations().count(), 1);
/// println!("{}", engine.compilations().log());
/// ```
#[derive(Clone, Default)]
pub struct Compilations(Unrecorded<Arc<CompilationSums>>);

struct CompilationSums {
    began: Instant,
    ended: AtomicU64,
    nanoseconds: AtomicU64,
    cpu_nanoseconds: AtomicU64,
    history: InheritedLock<EventHistory>,
    subscribers: Listeners<dyn Fn(&CompilationEvent) + Send + Sync>,
}

impl Default for CompilationSums {
    fn default() -> Self {
        let (ended, nanoseconds, cpu_nanoseconds, history, subscribers) = Default::default();
        Self { began: Instant::now(), ended, nanoseconds, cpu_nanoseconds, history, subscribers }
    }
}

#[derive(Default)]
struct EventHistory {
    events: VecDeque<CompilationEvent>,
    dropped: u64,
    started: u64,
    /// The sum of the start times of the compilations that are running.
    running_since: Duration,
}

/// The state of compiling at one instant. Two such states tell what overlapped the time between.
#[derive(Clone, Copy, Debug)]
pub struct CompileActivity {
    /// Compilations started.
    pub started: u64,
    /// Compilations finished or failed.
    pub ended: u64,
    /// The time of all compilations, with that of the running ones so far.
    pub time: Duration,
}

impl Compilations {
    /// Reports that a root waits to be compiled to a tier.
    pub fn queue(&self, root: &str, tier: u8, reason: &str) -> QueuedCompilation {
        let job = PendingCompilation::new(self, root, tier, reason);
        job.report(CompilationStage::Queued, reason, None);
        QueuedCompilation(Some(job))
    }

    /// Reports that this thread starts to compile a root that was never queued.
    pub fn start(&self, root: &str, tier: u8, reason: &str) -> RunningCompilation {
        QueuedCompilation(Some(PendingCompilation::new(self, root, tier, reason))).start()
    }

    /// Reports that a root's compiled code has been thrown away.
    pub fn invalidate(&self, root: &str, tier: u8, reason: &str) {
        PendingCompilation::new(self, root, tier, reason).report(
            CompilationStage::Invalidated,
            reason,
            None,
        );
    }

    /// The compilations that have finished or failed. It is one load.
    pub fn count(&self) -> u64 {
        self.0.ended.load(Relaxed)
    }

    /// The wall time of the compilations that have finished or failed, to the nanosecond. It is one
    /// load.
    pub fn total_time(&self) -> Duration {
        Duration::from_nanos(self.0.nanoseconds.load(Relaxed))
    }

    /// The CPU time that compiler threads spent on the compilations that have finished or failed;
    /// zero where threads have no CPU clock.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.0.cpu_nanoseconds.load(Relaxed))
    }

    /// The latest 100,000 events.
    pub fn log(&self) -> CompilationLog {
        let history = self.0.history.lock();
        let events: Vec<_> = history.events.iter().cloned().collect();
        let totals = (self.count(), self.total_time(), self.cpu_time());
        CompilationLog { events: Unrecorded::from(events), dropped: history.dropped, totals }
    }

    /// Calls `callback` for each event, on the thread that reports it, until the result is dropped.
    pub fn subscribe(
        &self,
        callback: impl Fn(&CompilationEvent) + Send + Sync + 'static,
    ) -> Subscription {
        self.0.subscribers.add(|| Arc::new(callback))
    }

    /// Sends each event to the receiver, until the subscription is dropped.
    pub fn channel(&self) -> (Subscription, mpsc::Receiver<CompilationEvent>) {
        let (sender, receiver) = own_work(mpsc::channel);
        (self.subscribe(move |event| own_work(|| drop(sender.send(event.clone())))), receiver)
    }
}

impl CompileActivity {
    /// The state of compiling at this instant.
    pub fn of(compilations: &Compilations) -> Self {
        let history = compilations.0.history.lock();
        let (started, ended) = (history.started, compilations.count());
        let running =
            compilations.0.began.elapsed() * (started - ended) as u32 - history.running_since;
        Self { started, ended, time: compilations.total_time() + running }
    }
}

impl fmt::Debug for Compilations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compilations").field("count", &self.count()).finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct PendingCompilation {
    compilations: Compilations,
    root: Unrecorded<String>,
    tier: u8,
    reason: Unrecorded<String>,
}

impl PendingCompilation {
    fn new(compilations: &Compilations, root: &str, tier: u8, reason: &str) -> Self {
        let (root, reason) =
            (Unrecorded::new(|| root.to_owned()), Unrecorded::new(|| reason.to_owned()));
        Self { compilations: compilations.clone(), root, tier, reason }
    }

    /// Reports an event, and returns its time. `started` is when the compilation that the event
    /// ends began.
    fn report(&self, stage: CompilationStage, reason: &str, started: Option<Duration>) -> Duration {
        let shared = &self.compilations.0;
        let event = {
            let mut history = shared.history.lock();
            let time = shared.began.elapsed();
            let duration = started.map(|started| time - started);
            if stage == CompilationStage::Started {
                history.started += 1;
                history.running_since += time;
            } else if let Some((started, duration)) = started.zip(duration) {
                history.running_since -= started;
                shared.nanoseconds.fetch_add(duration.as_nanos() as u64, Relaxed);
                shared.ended.fetch_add(1, Relaxed);
            }
            let (root, reason) = (self.root.clone(), Unrecorded::from(reason.to_owned()));
            let event = CompilationEvent { stage, root, tier: self.tier, reason, time, duration };
            if history.events.len() == LOGGED_EVENTS {
                history.events.pop_front();
                history.dropped += 1;
            }
            history.events.push_back(event.clone());
            event
        };
        shared.subscribers.tell(|subscriber| subscriber(&event));
        event.time
    }
}

/// A compilation that waits for a thread. Dropping it reports a failure that took no time.
#[derive(Debug)]
#[must_use = "dropping it reports that it was cancelled"]
pub struct QueuedCompilation(Option<PendingCompilation>);

impl QueuedCompilation {
    /// Reports that this thread starts the compilation.
    pub fn start(mut self) -> RunningCompilation {
        let job = self.0.take();
        let started =
            job.as_ref().map(|job| job.report(CompilationStage::Started, &job.reason, None));
        RunningCompilation {
            job,
            started,
            cpu_time: os::thread_cpu_time(),
            _this_thread: PhantomData,
        }
    }
}

impl Drop for QueuedCompilation {
    fn drop(&mut self) {
        self.0.take().map(|job| job.report(CompilationStage::Failed, "cancelled", None));
    }
}

/// A compilation that this thread is working on. Dropping it reports a failure.
#[derive(Debug)]
#[must_use = "dropping it reports that it was abandoned"]
pub struct RunningCompilation {
    job: Option<PendingCompilation>,
    started: Option<Duration>,
    cpu_time: Option<Duration>,
    _this_thread: PhantomData<*const ()>,
}

impl RunningCompilation {
    /// Reports that the code is ready.
    pub fn finish(mut self) {
        self.end(CompilationStage::Finished, None);
    }

    /// Reports that there will be no code.
    pub fn fail(mut self, reason: &str) {
        self.end(CompilationStage::Failed, Some(reason));
    }

    fn end(&mut self, stage: CompilationStage, reason: Option<&str>) {
        let Some(job) = self.job.take() else { return };
        if let Some((before, now)) = self.cpu_time.zip(os::thread_cpu_time()) {
            let spent = now.saturating_sub(before).as_nanos() as u64;
            job.compilations.0.cpu_nanoseconds.fetch_add(spent, Relaxed);
        }
        job.report(stage, reason.unwrap_or(&job.reason), self.started);
    }
}

impl Drop for RunningCompilation {
    fn drop(&mut self) {
        self.end(CompilationStage::Failed, Some("abandoned"));
    }
}
