//! Long polls are found with what they did, and nothing else is.

use std::hint::black_box;
use std::time::{Duration, Instant};

use stackspy::{Clock, CpuSampler, Labels, Limit, View};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::report::{MS, Report, WAIT, builder, cells, one_at_a_time, runtime, time_in};

/// Computes for this long, by the wall clock.
#[inline(always)]
fn spin(time: Duration) -> Duration {
    let began = Instant::now();
    while began.elapsed() < time {
        (0..1000).for_each(|step| _ = black_box(step));
    }
    began.elapsed()
}

#[inline(never)]
fn hash_password() -> Duration {
    black_box(spin(3 * WAIT))
}

#[inline(never)]
fn charge_card() {
    std::thread::sleep(WAIT);
    black_box(());
}

fn runtimes() -> [Runtime; 2] {
    [runtime(), Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()]
}

/// The polls of unwrapped tasks, as a sampler finds them.
fn sampled<T>(clock: Clock, runtime: &Runtime, work: impl Future<Output = T>) -> (Report, T) {
    let sampler = CpuSampler::builder().clock(clock).view(View::Polls).limit(Limit::All).width(300);
    let sampler = sampler.start().unwrap();
    let result = runtime.block_on(work);
    (Report::of(&sampler.close()), result)
}

#[test]
fn a_sampler_finds_the_polls_of_tasks_without_a_wrapper() {
    let _turn = one_at_a_time();
    for (runtime, clock) in runtimes().iter().zip([Clock::Cpu, Clock::Wall]) {
        let (report, (took, elapsed)) = sampled(clock, runtime, async {
            for _ in 0..2 {
                tokio::spawn(async { charge_card() }).await.unwrap();
            }
            let began = Instant::now();
            (tokio::spawn(async { hash_password() }).await.unwrap(), began.elapsed())
        });
        report.assert_has("3 of 3 took over 10 ms");
        let computing = cells(report.row("computing in awaits::polls::", ""));
        let allowed = took.mul_f64(0.95)..elapsed.mul_f64(1.05);
        assert!(allowed.contains(&time_in(computing[0])) && computing[1] == "1", "{report}");
        report.assert_has("hash_password");
        let blocked = cells(report.row("blocked on sleep in awaits::polls::charge_card", ""));
        assert!(time_in(blocked[2]) >= 2 * WAIT && blocked[1] == "2", "{report}");
    }
}

#[test]
fn short_polls_in_a_row_and_blocking_tasks_are_not_long() {
    let _turn = one_at_a_time();
    for runtime in &runtimes() {
        let (report, starts) = sampled(Clock::Cpu, runtime, async {
            let yielding = tokio::spawn(async {
                let mut starts = vec![Instant::now()];
                for _ in 0..1000 {
                    spin(MS / 5);
                    tokio::task::yield_now().await;
                    starts.push(Instant::now());
                }
                starts
            });
            let blocking = tokio::task::spawn_blocking(hash_password);
            let starts = yielding.await.unwrap();
            blocking.await.unwrap();
            starts
        });
        // A poll during which the machine has stalled is truly long.
        let stalls = starts.windows(2).filter(|pair| pair[1] - pair[0] > 9 * MS).count();
        let has_seen = |long: usize| match long {
            0 => report.0.contains("none of 1,001 was seen"),
            _ => report.0.contains(&format!(" {long} of 1,001 took over")),
        };
        assert!((0..=stalls).any(has_seen), "{stalls} stalls:\n{report}");
        report.assert_lacks("hash_password");
    }
}

#[test]
fn a_poll_that_hands_its_worker_over_is_not_long() {
    let (_turn, [_, runtime]) = (one_at_a_time(), runtimes());
    let task = async { tokio::task::block_in_place(charge_card) };
    let (report, _) = sampled(Clock::Cpu, &runtime, async { tokio::spawn(task).await });
    report.assert_has("none of 1 was seen");
}

#[test]
fn a_long_poll_has_its_labels_and_the_time_that_others_waited() {
    let (_turn, spy) = (one_at_a_time(), builder(View::Polls).start());
    let elapsed = runtime().block_on(async {
        let sleepers = [(); 4].map(|()| tokio::spawn(stackspy::wrap(sleep(WAIT))));
        let (began, labels) = (Instant::now(), Labels::new().with("route", "/login"));
        let hashing = tokio::spawn(labels.wrap(async { hash_password() }));
        let queued = tokio::spawn(stackspy::wrap(async {}));
        for task in sleepers.into_iter().chain([queued]) {
            task.await.unwrap();
        }
        hashing.await.unwrap();
        began.elapsed()
    });
    let report = Report::of(&spy.close());
    report.assert_has("under route=/login");
    // The queued task has waited for all of the poll. The sleepers count if their wake came at once.
    let others_waited = time_in(cells(report.row("computing in", ""))[3]);
    assert!((WAIT.mul_f64(2.85)..elapsed.mul_f64(5.25)).contains(&others_waited), "{report}");
}

#[test]
fn a_poll_that_has_not_returned_is_reported_on_any_runtime() {
    let (_turn, spy) = (one_at_a_time(), builder(View::Polls).start());
    let (release, released) = std::sync::mpsc::channel::<()>();
    let stuck = stackspy::wrap(async move { released.recv() });
    let thread = std::thread::spawn(|| futures_lite::future::block_on(stuck));
    let deadline = Instant::now() + 300 * WAIT;
    let report = loop {
        std::thread::sleep(WAIT);
        let report = Report::of(&spy.snapshot());
        if report.0.contains("1 poll had not returned") || Instant::now() > deadline {
            break report;
        }
    };
    drop(release);
    thread.join().unwrap().unwrap_err();
    report.assert_has("1 poll had not returned");
    report.row("blocked on lock in awaits::polls::a_poll_that_has_not_returned", "");
}
