//! Takes a thread's stacks, and interrupts none of its calls: from outside while it is blocked, and
//! through a timer on its CPU clock while it runs.

use stackspy_model::WaitKind;
use stackspy_process::threads::ThreadId;

use super::open_poll::Position;
use crate::sampling::inbox::Inbox;
use crate::sampling::linux::blocked::BlockedReader;
use crate::sampling::linux::kernel_ticks::KernelTicks;
use crate::sampling::linux::threads::{CpuTime, LinuxClocks};
use crate::sampling::linux::tick_signal::tick_signal;
use crate::sampling::linux::timer::Timer;
use crate::sampling::linux::{procfs, signals};
use crate::sampling::routes::Route;
use crate::sampling::source::RecordSource;
use crate::sampling::thread_clocks::ThreadClocks;
use crate::sampling::waits::{Found, Wait};

const STACK_LIMIT: usize = 512;
/// Few threads are in a long poll at once, and fewer still in the handler.
const BUFFERS: usize = 2;
/// The nanoseconds that a thread runs for between samples, unless the kernel ticks more rarely.
const PERIOD: u64 = 900_000;

pub(super) struct StackTaker {
    route: Route,
    reader: BlockedReader,
    /// The verdict on ticks in the kernel, once a timer has been needed.
    kernel_ticks: Option<KernelTicks>,
}

impl StackTaker {
    /// Call this on a thread of the host's.
    pub(super) fn new() -> Option<Self> {
        let route = Route::open(Inbox::new(BUFFERS, STACK_LIMIT, PERIOD))?;
        Some(Self { route, reader: BlockedReader::new(STACK_LIMIT, None), kernel_ticks: None })
    }

    /// Where a thread is blocked, whose CPU clock has just read `cpu_time`.
    pub(super) fn if_blocked(&mut self, thread: ThreadId, cpu_time: u64) -> Option<Position> {
        match self.reader.read(thread, cpu_time) {
            Ok(Found::Waiting(Wait { stack, labels, kind, .. })) => {
                Some(Position { stack, labels: labels.id(), wait: kind.or(Some(WaitKind::Other)) })
            }
            _ => None,
        }
    }

    /// Has a thread sampled while it runs, until the result is dropped.
    pub(super) fn start_timer(&mut self, thread: ThreadId) -> Option<Timer> {
        signals::install().ok().filter(|_| !procfs::blocks(thread, tick_signal()))?;
        let cpu_time = LinuxClocks.host_cpu_time();
        let ticks =
            self.kernel_ticks.get_or_insert_with(|| KernelTicks::at_start(false, cpu_time).0);
        ticks.review(cpu_time, false);
        let clock = if ticks.are_safe() { CpuTime::Exact } else { CpuTime::UserTicks };
        Timer::start(thread, clock, PERIOD, self.route.token(RecordSource::Request)).ok()
    }

    /// Hands out the timers' samples, each with its thread and the reading of that thread's CPU clock.
    pub(super) fn drain(&self, mut take: impl FnMut(ThreadId, u64, Position)) {
        self.route.inbox.drain(|header, stack| {
            if header.source == RecordSource::Request {
                let position =
                    Position { stack: stack.to_vec(), labels: header.labels.id(), wait: None };
                take(header.thread, header.time, position);
            }
        });
    }
}
