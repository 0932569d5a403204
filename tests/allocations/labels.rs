//! Allocations carry the labels of their thread or future.

use std::task::Poll;
use std::time::{Duration, Instant};

use stackspy::{AllocReport, AllocSpy, Labels, Limit, Metric, measure};

use crate::by_label::{entries, measure_all_threads, total};
use crate::support::{alone, assert_has};
use crate::{churn, totals};

fn bytes(report: &AllocReport, key: &str, value: &str) -> u64 {
    total(report.profile(), key, Some(value), Metric::Bytes)
}

#[test]
fn one_stack_is_split_exactly_by_its_labels_at_every_context_size() {
    for size in [Limit::from(1), Limit::from(5), Limit::All] {
        let spy = AllocSpy::builder().context_size(size).start().unwrap();
        for round in 0..300 {
            let label = [Some("a"), Some("b"), None][round % 3];
            let _entered = label.map(|value| Labels::new().with("split", value).enter());
            churn(1, 10 + round % 3);
        }
        let report = spy.close().unwrap();
        assert_eq!(totals(&report), (300, 3300));
        assert_eq!(["a", "b"].map(|value| bytes(&report, "split", value)), [1000, 1100]);
        assert_eq!(report.contexts().len(), 1);
    }
}

#[test]
fn labels_nest_and_the_inner_value_of_a_key_counts() {
    let ((), report) = measure(|| {
        let _outer = Labels::new().with("tenant", "t").with("step", "outer").enter();
        churn(1, 1);
        let inner = Labels::new().with("step", "inner").enter();
        churn(1, 20);
        drop(inner);
        churn(1, 300);
    });
    assert_eq!(bytes(&report, "tenant", "t"), 321);
    assert_eq!(["outer", "inner"].map(|value| bytes(&report, "step", value)), [301, 20]);
}

#[test]
fn a_block_stays_with_the_label_that_allocated_it() {
    let spy = AllocSpy::builder().live(true).start().unwrap();
    let under = |value| Labels::new().with("owner", value).enter();
    let entered = under("maker");
    let [kept, freed] = [700, 50].map(|size| std::hint::black_box(vec![1u8; size]));
    drop(entered);
    let _entered = under("user");
    drop(freed);
    let report = spy.close().unwrap();
    let alive = |value| total(report.profile(), "owner", Some(value), Metric::LiveBytes);
    assert_eq!([alive("maker"), alive("user")], [kept.len() as u64, 0]);
}

#[test]
fn futures_keep_their_labels_across_awaits_and_workers() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap();
    let spy = AllocSpy::builder().entered_only().start().unwrap();
    let work = |size| async move {
        for _ in 0..50 {
            churn(1, size);
            let mut has_yielded = false;
            std::future::poll_fn(|context| {
                stackspy::unrecorded(|| context.waker().wake_by_ref());
                if std::mem::replace(&mut has_yielded, true) {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            })
            .await;
        }
    };
    let start = |task: usize| {
        let labels = Labels::new().with("task", ["even", "odd"][task % 2]);
        runtime.spawn(spy.handle().wrap(labels.wrap(work(100 + task % 2))))
    };
    for task in (0..20).map(start).collect::<Vec<_>>() {
        runtime.block_on(task).unwrap();
    }
    let report = spy.close().unwrap();
    assert_eq!(["even", "odd"].map(|value| bytes(&report, "task", value)), [50_000, 50_500]);
}

#[test]
fn the_time_between_polls_is_suspended_and_has_no_label() {
    alone(|| {
        const PAUSE: Duration = Duration::from_millis(30);
        let began = Instant::now();
        let report = measure_all_threads(|| {
            let mut results = [Poll::Pending, Poll::Ready(())].into_iter();
            let twice = std::future::poll_fn(|_| results.next().unwrap());
            let mut future = std::pin::pin!(Labels::new().with("paused", "once").wrap(twice));
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            while future.as_mut().poll(&mut context).is_pending() {
                churn(1, 8);
                std::thread::sleep(PAUSE);
            }
        });
        let found = entries(report.profile(), "paused", "once");
        assert_eq!((found.count(), bytes(&report, "paused", "once")), (1, 0));
        // Times are kept to within 1 part in 32, and the rate of the clock is measured.
        let possible = PAUSE.mul_f64(0.9)..began.elapsed().mul_f64(1.1);
        for nanoseconds in [found.suspended, found.percentile(50).unwrap()] {
            assert!(possible.contains(&Duration::from_nanos(nanoseconds)), "{found:?}");
        }
    });
}

#[test]
fn labels_that_are_passed_to_a_thread_are_no_further_entry() {
    alone(|| {
        let report = measure_all_threads(|| {
            let _entered = Labels::new().with("job", "passed").enter();
            let labels = Labels::current();
            let helper = std::thread::spawn(move || {
                let _entered = labels.enter();
                churn(1, 1 << 20);
            });
            helper.join().unwrap();
        });
        assert_eq!(bytes(&report, "job", "passed") >> 20, 1);
        assert_eq!(entries(report.profile(), "job", "passed").count(), 1);
    });
}

#[test]
fn values_beyond_the_limit_share_one_row() {
    let ids: Vec<String> = (0..1000).map(|id| id.to_string()).collect();
    let ((), report) = measure(|| {
        for id in &ids {
            let _entered = Labels::new().with("request", id).enter();
            churn(1, 2);
        }
    });
    assert_eq!(totals(&report), (1000, 2000));
    assert_eq!(["255", "256", "[other]"].map(|id| bytes(&report, "request", id)), [2, 0, 1488]);
    assert_has(&report.profile().clone().by_label("request").to_string(), "257 values");
}

#[test]
fn a_heavy_value_gets_a_row_however_many_came_before() {
    let is_heavy = |id: usize| id % 2500 == 2499;
    alone(|| {
        let ids: Vec<String> = (0..7500).map(|id| id.to_string()).collect();
        let ((), report) = measure(|| {
            for (at, id) in ids.iter().enumerate() {
                let _outer = Labels::new().with("request", id).enter();
                let _inner = Labels::new().with("step", "work").enter();
                churn(if is_heavy(at) { 2000 } else { 1 }, 1000);
            }
        });
        assert_eq!(bytes(&report, "step", "work"), report.bytes());
        for (at, id) in ids.iter().enumerate().filter(|&(at, _)| is_heavy(at) || at % 100 == 99) {
            // A value's first 64 KiB, and the batch that they end in, stay in `[other]`.
            let expected = if is_heavy(at) { 1_900_000..=2_000_000 } else { 0..=1000 };
            assert!(expected.contains(&bytes(&report, "request", id)), "{id}");
        }
    });
}

#[test]
fn too_many_keys_and_combinations_lose_no_allocation() {
    alone(|| {
        let names: Vec<String> = (0..200).map(|id| id.to_string()).collect();
        let ((), report) = measure(|| {
            for first in &names {
                let _outer = Labels::new().with("first", first).with(first, "x").enter();
                for second in &names {
                    let _inner = Labels::new().with("second", second).enter();
                    churn(1, 1);
                }
            }
        });
        assert_eq!(totals(&report), (40_000, 40_000));
        assert_eq!(bytes(&report, "second", "199"), 200);
    });
}

#[test]
fn a_value_stays_text_in_the_table_and_a_missing_key_names_the_others() {
    let ((), report) = measure(|| {
        let _entered = Labels::new().with("path", "/a\x1b[2J\n").enter();
        churn(1, 1);
    });
    let by = |key| report.profile().clone().by_label(key).width(200).to_string();
    assert!(by("path").contains("/a") && !by("path").contains('\x1b'), "{}", by("path"));
    assert_has(&by("rout"), "Nothing has the label rout. There are: ");
}
