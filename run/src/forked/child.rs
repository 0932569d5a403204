//! How far a forked child has got. Runs in the fork handler, the allocator hook and the signal
//! handler.

use std::panic::catch_unwind;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use stackspy_process::preloaded::is_preloaded;
use stackspy_process::{ForkHandlers, end, os, own_work};

use crate::environment::environment;
use crate::instrument::Role;
use crate::registry;
use crate::stderr::warn;

/// The CPU time from which a child counts as working.
pub const WORK_TIME: Duration = Duration::from_millis(10);
/// A child that still allocates at this age counts as working too.
const WORK_AGE: Duration = Duration::from_millis(200);

/// What a child must have done to get a report: one of the two.
struct LeastWork {
    cpu_time: Duration,
    allocated_bytes: u64,
}

const BEFORE_EXIT: LeastWork = LeastWork { cpu_time: WORK_TIME, allocated_bytes: 4 << 10 };
/// Preparing for `exec` may copy the environment and close a great many descriptors.
const BEFORE_EXEC: LeastWork =
    LeastWork { cpu_time: Duration::from_millis(100), allocated_bytes: 1 << 20 };

/// The process that started the run.
const FIRST_PROCESS: u8 = 0;
/// A child that has not called the allocator.
const IDLE: u8 = 1;
/// A child whose heap is recorded, and that has no threads of ours.
const RECORDING: u8 = 2;
const STARTED: u8 = 3;
/// A child that has put a seccomp filter on itself, which may kill it for our system calls.
const CONFINED: u8 = 4;

static STAGE: AtomicU8 = AtomicU8::new(FIRST_PROCESS);
static FIRST: OnceLock<FirstProcess> = OnceLock::new();
static THIS_PROCESS: AtomicU32 = AtomicU32::new(0);
static FORKED_BY: AtomicU32 = AtomicU32::new(0);
/// The nanoseconds of the monotonic clock at the fork.
static FORKED_AT: AtomicU64 = AtomicU64::new(0);
static HAS_TRIED_EXEC: AtomicBool = AtomicBool::new(false);

struct FirstProcess {
    start: fn(),
    session: i32,
    is_filtered: bool,
}

/// Has `start` called in each child that does work.
pub(crate) fn give_children_runs(start: fn()) {
    static HANDLERS: ForkHandlers = ForkHandlers::in_child(after_fork);
    FIRST.get_or_init(|| FirstProcess {
        start,
        session: os::session(),
        is_filtered: os::is_filtered(),
    });
    THIS_PROCESS.store(std::process::id(), Relaxed);
    HANDLERS.install();
}

extern "C" fn after_fork() {
    if STAGE.load(SeqCst) == CONFINED {
        return;
    }
    let _errno = os::KeepErrno::now();
    FORKED_BY.store(THIS_PROCESS.swap(std::process::id(), Relaxed), Relaxed);
    FORKED_AT.store(os::monotonic_time().as_nanos() as u64, Relaxed);
    HAS_TRIED_EXEC.store(false, Relaxed);
    STAGE.store(IDLE, SeqCst);
    end::owe_report_in_child();
    registry::instruments().for_each(|instrument| instrument.after_fork());
}

/// Whether this is a child whose run has not wholly started.
#[inline]
pub fn is_waiting() -> bool {
    matches!(STAGE.load(SeqCst), IDLE | RECORDING)
}

/// Whether this is a child that has left the first process's session.
pub fn is_daemon() -> bool {
    STAGE.load(SeqCst) != FIRST_PROCESS
        && FIRST.get().is_some_and(|first| first.session != os::session())
}

fn cpu_time() -> Duration {
    os::process_cpu_time().unwrap_or_default()
}

/// Takes the next step while the child [is waiting](is_waiting). The thread must hold no lock of
/// ours, and none of the C library's if it `may_start_threads`.
#[cold]
pub fn note_allocator_call(may_start_threads: impl FnOnce() -> bool) {
    let _errno = os::KeepErrno::now();
    if STAGE.load(SeqCst) == IDLE && advance(RECORDING) {
        contain(|| registry::instruments().for_each(|it| it.start_without_threads()));
    }
    let age = os::monotonic_time().saturating_sub(Duration::from_nanos(FORKED_AT.load(Relaxed)));
    let is_working = || {
        let is_orphan = os::parent_process() != FORKED_BY.load(Relaxed);
        age >= WORK_AGE || is_orphan || !os::is_main_thread() || cpu_time() >= WORK_TIME
    };
    if !environment().needs_threads() || (is_working() && may_start_threads()) {
        start();
    }
}

/// Starts the child's run, unless that has been done. The thread must hold no lock of ours or of the
/// C library's.
pub fn start() {
    if let Some(first) = FIRST.get().filter(|_| advance(STARTED)) {
        contain(first.start);
    }
}

/// Moves a waiting child to a later stage, and says whether this call has done so.
fn advance(stage: u8) -> bool {
    let is_confined = has_confined_itself();
    let next = if is_confined { CONFINED } else { stage };
    let advance = |now| (matches!(now, IDLE | RECORDING) && now < next).then_some(next);
    STAGE.fetch_update(SeqCst, SeqCst, advance).is_ok() && !is_confined
}

/// Whether this thread has come under a seccomp filter since the run began. A signal handler may ask.
pub fn has_confined_itself() -> bool {
    os::is_filtered() && FIRST.get().is_some_and(|first| !first.is_filtered)
}

fn contain(work: fn()) {
    let _ = catch_unwind(|| own_work(work));
}

pub(crate) fn note_exec() {
    HAS_TRIED_EXEC.store(true, Relaxed);
}

/// False only if [`has_worked`] is. A signal handler may ask.
pub(crate) fn may_have_worked() -> bool {
    match STAGE.load(SeqCst) {
        // A preloaded library needs a socket for its report, for which a filter may kill the program.
        _ if is_preloaded() && has_confined_itself() => false,
        IDLE => cpu_time() >= WORK_TIME,
        stage => stage != CONFINED,
    }
}

/// Whether this is the first process, or a child that has done enough for a report.
pub(crate) fn has_worked() -> bool {
    let least = if HAS_TRIED_EXEC.load(Relaxed) { BEFORE_EXEC } else { BEFORE_EXIT };
    let has_allocated =
        || registry::instruments().any(|it| it.allocated_bytes() >= least.allocated_bytes);
    STAGE.load(SeqCst) == FIRST_PROCESS || cpu_time() >= least.cpu_time || has_allocated()
}

/// Says why a child that has computed for long has no samples.
pub(crate) fn explain_missing_samples() {
    let modes = environment().process_modes();
    let wants_samples = modes.iter().any(|&mode| Role::serving(mode) == Role::Sampler);
    if wants_samples && is_waiting() && cpu_time() >= BEFORE_EXEC.cpu_time {
        warn(format_args!(
            "the forked process {} has no samples: it never got to a point at which threads can \
             start. Each allocation is one, if stackspy is the global allocator",
            std::process::id()
        ));
    }
}
