//! Takes the present stack of every thread, for `take_sample`.
//!
//! A blocked thread is read from outside. A running one gets a timer on its CPU clock, since a
//! signal sent at once might find it blocked after all.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use stackspy_process::lock;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;
use stackspy_stacks::store::StackStore;

use super::blocked::BlockedReader;
use super::threads::{self, CpuTime};
use super::tick_signal::tick_signal;
use super::timer::Timer;
use super::{long_names, procfs, signals};
use crate::sampling::answers::{Answer, Answers, Taken};
use crate::sampling::collector::Collector;
use crate::sampling::routes::Token;
use crate::sampling::source::RecordSource;
use crate::sampling::waits::{Found, Wait};

const PATIENCE: Duration = Duration::from_millis(500);
/// How long to wait for a runtime to reach a safe point. An idle one never does.
const GUEST_PATIENCE: Duration = Duration::from_millis(100);
/// How long to wait for the answer to a signal, before it is sent again.
const SIGNAL_PATIENCE: Duration = Duration::from_millis(200);
/// Nanoseconds that a thread must run for. With less, the timer might expire while it is set.
const TIMER_PERIOD: u64 = 100_000;

/// How a thread has been asked.
enum Asked {
    ByTimer { _timer: Timer },
    BySignal { sent: Instant },
}

impl Asked {
    /// Whether to send the thread a signal, perhaps again. One is lost if it meets a pending tick,
    /// or finds no free buffer.
    fn may_be_signalled(asked: Option<&Self>, now: Instant) -> bool {
        match asked {
            Some(Self::BySignal { sent }) => now >= *sent + SIGNAL_PATIENCE,
            _ => true,
        }
    }
}

pub(super) fn take(
    collector: &Mutex<Collector>,
    reader: &mut BlockedReader,
    caller: ThreadId,
    callers_guests: Option<Vec<RawFrame>>,
) -> Answers {
    let token = {
        let mut collector = lock(collector);
        collector.drain();
        collector.taken.clear();
        collector.route.token(RecordSource::Request)
    };
    let mut threads = threads::of_host().unwrap_or_else(|_| vec![caller]);
    let (began, mut pause, mut asked) =
        (Instant::now(), Duration::from_micros(100), HashMap::new());
    loop {
        threads.retain(|&thread| {
            if lock(collector).taken.contains_key(&thread) {
                asked.remove(&thread);
                return true;
            }
            let Some(cpu_time) = threads::cpu_time(thread) else { return false };
            match reader.read(thread, cpu_time) {
                Ok(Found::Ended) => return false,
                // Under an emulator, the kernel tells of the emulator's code.
                Ok(Found::Waiting(Wait { stack, ticket, .. })) if !stack[0].is_absolute() => {
                    let taken = Taken { native: stack, ticket, supplied: None };
                    lock(collector).taken.insert(thread, taken);
                }
                Ok(Found::Running) => ask_running(thread, token, &mut asked),
                _ => ask_by_signal(thread, token, &mut asked),
            }
            true
        });
        let mut held = lock(collector);
        held.drain();
        let is_done = |thread: &ThreadId| {
            let waited_enough = *thread == caller || began.elapsed() > GUEST_PATIENCE;
            held.taken.get(thread).is_some_and(|taken| taken.is_complete() || waited_enough)
        };
        if threads.iter().all(is_done) || began.elapsed() > PATIENCE {
            break;
        }
        drop(held);
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(5));
    }
    drop(asked);
    let mut collector = lock(collector);
    if let Some(taken) = collector.taken.get_mut(&caller).filter(|taken| !taken.is_complete()) {
        taken.supplied = callers_guests;
    }
    answers(&mut collector, &threads)
}

fn ask_running(thread: ThreadId, token: Token, asked: &mut HashMap<ThreadId, Asked>) {
    if !asked.contains_key(&thread)
        && !procfs::blocks(thread, tick_signal())
        && let Ok(_timer) = Timer::start(thread, CpuTime::Exact, TIMER_PERIOD, token)
    {
        asked.insert(thread, Asked::ByTimer { _timer });
    }
}

fn ask_by_signal(thread: ThreadId, token: Token, asked: &mut HashMap<ThreadId, Asked>) {
    let now = Instant::now();
    if Asked::may_be_signalled(asked.get(&thread), now) && !procfs::blocks(thread, tick_signal()) {
        signals::send(thread, token);
        asked.insert(thread, Asked::BySignal { sent: now });
    }
}

fn answers(collector: &mut Collector, threads: &[ThreadId]) -> Answers {
    let (mut store, taken) = (StackStore::default(), std::mem::take(&mut collector.taken));
    let name = |thread| {
        let cut = procfs::name(thread).unwrap_or_default();
        long_names::read(thread, cut).unwrap_or_else(|| cut.text(thread))
    };
    let answer = |&thread: &ThreadId| Answer {
        thread,
        name: name(thread),
        stack: taken.get(&thread).map(|taken| taken.intern(&mut store)),
    };
    let answers = threads.iter().map(answer).collect();
    let (blank, stack_limit) = (collector.plan.blank.clone(), collector.plan.stack_limit);
    Answers { blank, store, answers, stack_limit }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unanswered_signal_is_repeated_before_the_caller_gives_up() {
        let sent = Instant::now();
        let may_repeat =
            |after| Asked::may_be_signalled(Some(&Asked::BySignal { sent }), sent + after);
        assert!(!may_repeat(Duration::from_millis(10)) && may_repeat(PATIENCE / 2));
    }
}
