//! Runs seeded schedules with and without a wrapper, and compares what the host's wakers see.

use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use fastrand::Rng;
use stackspy_model::{Metric, Recording};

use super::{TaskLog, table};
use crate::labels::Labels;

/// Logs are of the whole process.
fn one_at_a_time() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct Counter(AtomicUsize);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

fn counted() -> (Arc<Counter>, Waker) {
    let counter = Arc::new(Counter::default());
    (counter.clone(), counter.into())
}

type AnyFuture<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

fn wrapped<'a>(future: impl Future<Output = ()> + 'a, wrappers: usize) -> AnyFuture<'a> {
    let wrap = |future: AnyFuture<'a>, _| Box::pin(Labels::new().wrap(future)) as AnyFuture;
    (0..wrappers).fold(Box::pin(future), wrap)
}

/// Does something with one of the wakers that are held.
fn use_waker(rng: &mut Rng, held: &mut Vec<Waker>) {
    if held.is_empty() {
        return;
    }
    let at = rng.usize(..held.len());
    match rng.u8(..9) {
        0..=2 => held.swap_remove(at).wake(),
        3..=4 => held[at].wake_by_ref(),
        5 => held.push(held[at].clone()),
        6..=7 => drop(held.swap_remove(at)),
        _ => std::mem::forget(held.swap_remove(at)),
    }
}

/// After each step: the wakes of each of two executors, and whether any of their wakers is held.
fn run_schedule(seed: u64, wrappers: usize) -> Vec<[(usize, bool); 2]> {
    let (mut rng, mut in_poll) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let (executors, held) = ([counted(), counted()], Mutex::new(Vec::new()));
    let mut log = rng.bool().then(TaskLog::start);
    let leaf = std::future::poll_fn(|context| {
        for _ in 0..in_poll.u8(..4) {
            let mut held = held.lock().unwrap();
            match in_poll.u8(..6) {
                0..=1 => held.push(context.waker().clone()),
                2 => held.push(std::thread::scope(|on| {
                    let waker = context.waker();
                    on.spawn(|| waker.clone()).join().unwrap()
                })),
                3 => context.waker().wake_by_ref(),
                _ => use_waker(&mut in_poll, &mut held),
            }
        }
        if in_poll.u8(..30) == 0 { Poll::Ready(()) } else { Poll::Pending }
    });
    let (mut future, mut executor, mut seen) = (Some(wrapped(leaf, wrappers)), 0, Vec::new());
    for _ in 0..60 {
        match rng.u8(..40) {
            0..=17 => {
                let mut context = Context::from_waker(&executors[executor].1);
                future.take_if(|future| future.as_mut().poll(&mut context).is_ready());
            }
            18..=33 => use_waker(&mut rng, &mut held.lock().unwrap()),
            34..=36 => executor = 1 - executor,
            37..=38 => log = log.is_none().then(TaskLog::start),
            _ => future = None,
        }
        let state = |(counter, _): &(Arc<Counter>, _)| {
            (counter.0.load(SeqCst), Arc::strong_count(counter) > 2)
        };
        seen.push(executors.each_ref().map(state));
    }
    seen
}

#[test]
fn the_hosts_wakers_see_the_same_wakes_and_live_as_long_as_without_a_wrapper() {
    let _turn = one_at_a_time();
    for seed in 0..60 {
        let unwrapped = run_schedule(seed, 0);
        for wrappers in 1..=2 {
            assert_eq!(run_schedule(seed, wrappers), unwrapped, "seed {seed}, {wrappers} wrappers");
        }
    }
}

#[test]
fn other_threads_wake_clone_and_drop_while_tasks_and_logs_come_and_go() {
    const FUTURES: u64 = 300;
    let _turn = one_at_a_time();
    let ((counter, waker), expected) = (counted(), AtomicUsize::new(0));
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..2).map(|_| mpsc::channel::<Waker>()).unzip();
    std::thread::scope(|on| {
        for (seed, receiver) in (0..).zip(receivers) {
            let (mut rng, expected) = (Rng::with_seed(seed), &expected);
            on.spawn(move || {
                for waker in receiver {
                    let wakes = rng.usize(..3);
                    vec![waker; wakes].into_iter().for_each(Waker::wake);
                    expected.fetch_add(wakes, SeqCst);
                }
            });
        }
        let reader = on.spawn(|| {
            for _ in 0..20 {
                let mut log = TaskLog::start();
                (1..10).for_each(|step| log.add_reading(Duration::from_millis(100 * step), 0));
            }
        });
        let (mut rng, mut seed) = (Rng::with_seed(7), 0);
        while seed < FUTURES || !reader.is_finished() {
            seed += 1;
            let leaf = std::future::poll_fn(|context| {
                let (own, waker) = (context.waker().clone(), context.waker());
                // A clone on another thread is a shared one.
                let shared = std::thread::scope(|on| on.spawn(|| waker.clone()).join().unwrap());
                senders.iter().for_each(|sender| sender.send(shared.clone()).unwrap());
                senders[seed as usize % 2].send(own).unwrap();
                Poll::<()>::Pending
            });
            let mut future = wrapped(leaf, rng.usize(1..3));
            for _ in 0..rng.u8(..4) {
                assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
            }
        }
        drop(senders);
    });
    assert_eq!(counter.0.load(SeqCst), expected.load(SeqCst));
    assert_eq!(Arc::strong_count(&counter), 2);
}

/// Polls a leaf again and again, and returns how often it has woken its task.
fn wakes_in_polls(mut leaf: impl FnMut(&Waker)) -> usize {
    let (counter, waker) = counted();
    let future = std::future::poll_fn(|context| {
        leaf(context.waker());
        Poll::<()>::Pending
    });
    let mut future = pin!(Labels::new().wrap(future));
    for _ in 0..100 {
        assert!(future.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
    }
    counter.0.load(SeqCst)
}

#[test]
fn a_leaf_that_wakes_the_waker_which_it_replaces_does_not_spin() {
    let (_turn, _log) = (one_at_a_time(), TaskLog::start());
    let mut kept = None::<Waker>;
    let mut wakes_first = |waker: &Waker| {
        kept.take_if(|kept| !kept.will_wake(waker)).into_iter().for_each(Waker::wake);
        kept.get_or_insert_with(|| waker.clone());
    };
    assert_eq!(wakes_in_polls(&mut wakes_first), 1);
    let mut kept = None::<Waker>;
    let clones_first = |waker: &Waker| {
        if kept.as_ref().is_none_or(|kept| !kept.will_wake(waker)) {
            kept.replace(waker.clone()).into_iter().for_each(Waker::wake);
        }
    };
    assert_eq!(wakes_in_polls(clones_first), 2);
}

#[test]
fn a_leaf_that_lists_each_new_waker_does_not_grow() {
    let (_turn, _log) = (one_at_a_time(), TaskLog::start());
    let mut listed = Vec::<Waker>::new();
    wakes_in_polls(|waker| {
        if !listed.iter().any(|listed| listed.will_wake(waker)) {
            listed.push(waker.clone());
        }
    });
    assert_eq!(listed.len(), 3);
}

#[test]
fn futures_that_have_ended_leave_only_their_sums() {
    let (_turn, mut log) = (one_at_a_time(), TaskLog::start());
    let mut alive = Vec::new();
    for number in 0..5000 {
        let mut future = wrapped(std::future::pending(), 1);
        assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        alive.extend((number % 10 == 0).then_some(future));
    }
    assert_eq!(table::shards().map(|shard| shard.tasks.len()).sum::<usize>(), 500);
    let recording = log.snapshot(Recording::default())();
    let totals = recording.totals();
    assert_eq!([Metric::Tasks, Metric::Waits].map(|metric| totals.get(metric)), [500, 5000 + 4500]);
    assert_eq!(recording.samples.len(), 3);
}
