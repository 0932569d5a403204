//! Scopes that span threads and tasks.

use rayon::prelude::*;
use stackspy::{AllocSpy, Budget, ScopeHandle, measure, measure_future, unrecorded};

use crate::{churn, support, totals};

#[test]
fn a_scope_sees_its_own_thread_only() {
    let elsewhere = || std::thread::spawn(|| churn(1, 1 << 20)).join().unwrap();
    assert!(measure(elsewhere).1.bytes() < 1 << 20);
}

#[test]
fn a_rayon_pool_counts_through_a_handle_and_its_opener_only_once() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
    let spy = AllocSpy::builder().entered_only().start().unwrap();
    let handle = spy.handle();
    let work = |count| {
        let _entered = handle.enter();
        let _again = handle.enter();
        churn(count, 10);
    };
    pool.install(|| (1..=100).into_par_iter().for_each(work));
    work(1);
    assert_eq!(totals(&spy.close().unwrap()), (5051, 50_510));
    work(1);
}

#[test]
fn a_nested_scopes_workers_count_toward_the_budget_around_it() {
    let failure = Budget::new().max_bytes(1 << 19).try_check(|| {
        let inner = AllocSpy::builder().start().unwrap();
        let handle = inner.handle();
        let work = move || {
            let _entered = handle.enter();
            churn(1, 1 << 20);
        };
        unrecorded(|| std::thread::spawn(work).join().unwrap());
    });
    assert_eq!(totals(failure.unwrap_err().report().unwrap()), (1, 1 << 20));
}

#[test]
fn a_scope_can_watch_every_thread_old_and_new() {
    support::alone(|| {
        let (go, wait) = std::sync::mpsc::channel();
        let older = std::thread::spawn(move || churn(wait.recv().unwrap(), 1 << 20));
        let failure = Budget::zero().all_threads(true).try_check(|| {
            go.send(2).unwrap();
            older.join().unwrap();
            std::thread::spawn(|| churn(3, 1 << 20)).join().unwrap();
        });
        assert_eq!(failure.unwrap_err().report().unwrap().bytes() >> 20, 5);
    });
}

/// Yields without tokio's own `yield_now`, whose list of deferred tasks allocates.
async fn pass() {
    let mut has_passed = false;
    std::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut has_passed, true) { ().into() } else { std::task::Poll::Pending }
    })
    .await;
}

async fn allocate_slowly(count: u64) {
    for _ in 0..count {
        churn(1, 32);
        pass().await;
    }
}

#[test]
fn a_hundred_tasks_on_four_workers_are_each_exact() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    let spawn = |count| (count, runtime.spawn(measure_future(allocate_slowly(count))));
    for (count, task) in (1..=100).map(spawn).collect::<Vec<_>>() {
        assert_eq!(totals(&runtime.block_on(task).unwrap().1), (count, count * 32));
    }
}

#[test]
fn a_futures_contexts_have_none_of_our_frames() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let report = runtime.block_on(measure_future(allocate_slowly(1))).1;
    let contexts = report.profile().clone().context_size(stackspy::Limit::All).contexts();
    for frame in contexts[0].frames() {
        let file = frame.section().map_or("", |section| section.source());
        assert!(
            !frame.name().trim_start_matches('<').starts_with("stackspy")
                && !file.contains("alloc-spy"),
            "{frame}"
        );
    }
}

#[test]
fn a_wrapped_future_counts_and_its_neighbour_on_the_thread_does_not() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let spy = AllocSpy::builder().entered_only().start().unwrap();
    runtime.spawn(allocate_slowly(50));
    runtime.block_on(runtime.spawn(spy.handle().wrap(allocate_slowly(7)))).unwrap();
    assert_eq!(totals(&spy.close().unwrap()), (7, 224));
}

#[test]
fn outside_any_scope_the_current_handle_does_nothing() {
    let handle = ScopeHandle::current();
    assert_eq!(totals(&measure(|| drop(handle.enter())).1), (0, 0));
}
