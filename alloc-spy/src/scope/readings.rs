//! A live heap's time axis, and the thread that reads the heap for it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stackspy_model::time_axis::TimeAxis;
use stackspy_model::timeline::{History, Timeline};
use stackspy_model::{Metric, Values};
use stackspy_process::room::{self, Need};
use stackspy_process::threads::{LONGEST_SLEEP, OwnThread, leave_hosts_descriptors};
use stackspy_process::{Generation, Latch, gate, lock, os};
use stackspy_stacks::labels::EntryLog;

use super::Scope;

const METRICS: [Metric; 6] = [
    Metric::Allocations,
    Metric::Bytes,
    Metric::LiveBlocks,
    Metric::LiveBytes,
    Metric::PeakBlocks,
    Metric::PeakBytes,
];

/// The numbers of one bucket at one time, in the order of [`METRICS`].
#[derive(Clone, Copy)]
pub(super) struct Reading(pub(super) [u64; 6]);

impl Reading {
    pub(super) fn of(values: &Values) -> Self {
        Self(METRICS.map(|metric| values.get(metric)))
    }

    fn peak_bytes(&self) -> u64 {
        self.0[5]
    }

    /// This reading, with what is alive now in the place of the peak.
    fn without_peak(self) -> Self {
        let [allocations, bytes, blocks, live_bytes, ..] = self.0;
        Self([allocations, bytes, blocks, live_bytes, blocks, live_bytes])
    }
}

#[derive(Clone)]
pub(crate) struct Readings {
    axis: TimeAxis<6>,
    peak_bytes: u64,
    peak_at: Option<Duration>,
}

impl Readings {
    pub(super) fn add(&mut self, at: Duration, resident: u64, buckets: Vec<Reading>) {
        let peak_bytes = buckets.iter().map(Reading::peak_bytes).sum();
        let has_new_peak = peak_bytes > self.peak_bytes;
        if has_new_peak {
            (self.peak_bytes, self.peak_at) = (peak_bytes, Some(at));
        }
        let since_last = |now: Reading| if has_new_peak { now.0 } else { now.without_peak().0 };
        self.axis.add(at, resident, buckets.into_iter().map(since_last));
    }

    pub(super) fn timeline(&self) -> (Timeline, Vec<History>) {
        let (timeline, histories) = self.axis.timeline();
        (Timeline { peak_at: self.peak_at, ..timeline }, histories)
    }
}

/// The readings so far, and the entries of labels that they lack.
struct Progress {
    readings: Readings,
    /// There is a log while the thread runs, if the scope watches all threads.
    recent_entries: Option<EntryLog>,
}

impl Progress {
    fn pass_entries_to_axis(&mut self) {
        if let Some(log) = &mut self.recent_entries {
            self.readings.axis.add_entries(&log.take_entries());
        }
    }
}

/// Has a thread take readings until it is stopped.
pub(crate) struct ReadingThread {
    progress: Arc<Mutex<Progress>>,
    stop: Arc<Latch<()>>,
    generation: Generation,
}

impl ReadingThread {
    /// Starts the thread; `None` if there is no thread to be had.
    pub(crate) fn start(scope: &Arc<Scope>) -> Option<Self> {
        let readings = Readings { axis: TimeAxis::new(METRICS), peak_bytes: 0, peak_at: None };
        let recent_entries = scope.watches_all_threads().then(EntryLog::start);
        let progress = Arc::new(Mutex::new(Progress { readings, recent_entries }));
        let stop = Latch::new();
        spawn(scope.clone(), progress.clone(), stop.clone())?;
        Some(Self { progress, stop, generation: Generation::current() })
    }

    /// A copy of the readings so far. In a forked child there are none.
    pub(crate) fn readings(&self) -> Option<Readings> {
        self.generation.is_current().then(|| {
            let mut progress = lock(&self.progress);
            progress.pass_entries_to_axis();
            progress.readings.clone()
        })
    }

    pub(crate) fn stop(&self) {
        if self.generation.is_current() {
            self.stop.put(());
        }
    }
}

fn spawn(scope: Arc<Scope>, progress: Arc<Mutex<Progress>>, stop: Arc<Latch<()>>) -> Option<()> {
    let work = move |thread: &OwnThread| {
        let _in_hook = gate::in_hook();
        // SAFETY: The thread uses only files in `/proc` that it opens itself.
        let _ = unsafe { leave_hosts_descriptors() };
        let cpu_time = || os::thread_cpu_time().unwrap_or_default();
        let mut pause = lock(&progress).readings.axis.pause_after(Duration::ZERO);
        while thread.sleep(pause, &stop) && scope.is_open() {
            if !has_room_for_reading() {
                pause = LONGEST_SLEEP;
                continue;
            }
            let (before, buckets) = (cpu_time(), scope.settled_reading());
            let resident = os::resident_bytes().unwrap_or(0);
            let (mut progress, at) = (lock(&progress), scope.started.1.elapsed());
            if progress.readings.axis.ends_step(at) {
                progress.pass_entries_to_axis();
            }
            progress.readings.add(at, resident, buckets);
            pause = progress.readings.axis.pause_after(cpu_time() - before);
        }
        lock(&progress).recent_entries = None;
    };
    OwnThread::spawn(work).ok().map(drop)
}

/// A reading copies the numbers of every bucket, which is a small part of what a report takes.
fn has_room_for_reading() -> bool {
    /// A reading this small is not worth the system calls.
    const HARMLESS_BYTES: u64 = 1 << 20;
    let need = Need { memory: room::for_reports().memory / 8, mapped_files: 0 };
    need.memory < HARMLESS_BYTES || need.check().is_ok()
}
