//! Records the repetitions of a benchmark, and which of them met a compilation.

mod output;
mod repetition;

use std::cell::RefCell;
use std::fmt;
use std::path::Path;
use std::time::Instant;

use stackspy_alloc_spy::AllocationTotals;
use stackspy_probe::{Compilations, CompileActivity, Engine};
use stackspy_process::{Unrecorded, os, own_work, write_unrecorded};
use stackspy_report::FileError;
use stackspy_run::{Mode, environment};

pub use repetition::Repetition;

/// Times the repetitions of a benchmark on this thread, and tags those that met a compilation, so
/// that they can be analysed apart. The recorder prints all, compiling and quiet repetitions side
/// by side.
///
/// ```
/// let engine = stackspy::probe::Engine::new();
/// let recorder = stackspy::RepetitionRecorder::new("fib", &engine, 2);
/// recorder.record(|| engine.compilations().start("fib", 1, "hot").finish());
/// recorder.record(|| ());
///
/// let tags: Vec<u64> = recorder.repetitions().iter().map(|r| r.compilations()).collect();
/// assert_eq!(tags, [1, 0]);
/// println!("{recorder}");
/// ```
///
/// If `STACKSPY` names `compile`, it also reports when it is dropped.
#[derive(Debug)]
pub struct RepetitionRecorder {
    name: Unrecorded<String>,
    compilations: Compilations,
    allocations: Option<AllocationTotals>,
    repetitions: RefCell<Unrecorded<Vec<Repetition>>>,
}

impl RepetitionRecorder {
    /// A recorder with room for `capacity` repetitions. Up to that many, it allocates nothing.
    pub fn new(name: &str, engine: &Engine, capacity: usize) -> Self {
        let mut repetitions = Unrecorded::<Vec<_>>::default();
        // Without that much memory, the list grows between repetitions instead.
        let _ = repetitions.update(|list| list.try_reserve(capacity));
        Self {
            name: Unrecorded::new(|| name.to_owned()),
            compilations: engine.compilations().clone(),
            allocations: AllocationTotals::start().ok(),
            repetitions: RefCell::new(repetitions),
        }
    }

    /// Runs and records one repetition.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> T {
        // The clocks are read innermost, so that the other readings do not count toward them.
        let allocated = || self.allocations.as_ref().map(AllocationTotals::read);
        let (allocated_before, switches_before) = (allocated(), os::context_switches());
        let (before, cpu_before) = (CompileActivity::of(&self.compilations), os::thread_cpu_time());
        let began = Instant::now();
        let result = std::hint::black_box(work());
        let wall_time = began.elapsed();
        let (cpu_after, after) = (os::thread_cpu_time(), CompileActivity::of(&self.compilations));
        let repetition = Repetition {
            wall_time,
            cpu_time: cpu_after.zip(cpu_before).map(|(after, before)| after.saturating_sub(before)),
            context_switches: os::context_switches()
                .zip(switches_before)
                .map(|(after, before)| after.saturating_sub(before)),
            allocated: allocated()
                .zip(allocated_before)
                .map(|(a, b)| (a.0.saturating_sub(b.0), a.1.saturating_sub(b.1))),
            compilations: after.started - before.ended,
            compile_time: after.time.saturating_sub(before.time),
        };
        self.repetitions.borrow_mut().update(|list| list.push(repetition));
        result
    }

    /// The repetitions so far, in order.
    pub fn repetitions(&self) -> Vec<Repetition> {
        self.repetitions.borrow().with(Vec::clone)
    }

    /// Writes a `.csv`, `.json` or `.txt` file, whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        own_work(|| self.with_recorded(|recorded| output::save(recorded, path.as_ref())))
    }

    fn with_recorded<T>(&self, read: impl FnOnce(output::Recorded<'_>) -> T) -> T {
        read(output::Recorded { name: &self.name, repetitions: &self.repetitions.borrow() })
    }
}

impl fmt::Display for RepetitionRecorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_unrecorded(f, || self.with_recorded(output::summary))
    }
}

impl Drop for RepetitionRecorder {
    fn drop(&mut self) {
        if environment().has(Mode::Compile) {
            own_work(|| {
                environment().selects_scope(&self.name).then(|| self.with_recorded(output::deliver))
            });
        }
    }
}
