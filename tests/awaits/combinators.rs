//! A future's time counts once, and goes to the branch that has woken it.

use std::time::Instant;

use futures_util::stream::{FuturesUnordered, StreamExt};
use stackspy::{Labels, View};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::report::{
    MS, Report, Timed, WAIT, awaits_of, builder, cells, here, later, one_at_a_time, runtime,
    time_in,
};

/// Receives a message that is sent after `waits` times [`WAIT`].
async fn receive_after(waits: u32) -> Timed {
    let (sender, receiver) = oneshot::channel();
    tokio::spawn(async move {
        sleep(waits * WAIT).await;
        sender.send(())
    });
    here().after(receiver.await)
}

#[track_caller]
fn assert_counted_once(report: &Report, elapsed: &Timed) {
    assert!(report.total() < elapsed.elapsed.mul_f64(1.05), "{elapsed:?}:\n{report}");
}

#[test]
fn a_timeout_has_the_time_only_if_it_expires() {
    let (report, (received, expired)) = awaits_of(async {
        let received = timeout(100 * WAIT, receive_after(1)).await.unwrap();
        (received, here().after(timeout(2 * WAIT, receive_after(100)).await))
    });
    report.assert_wait("channel: ", &received, WAIT);
    report.assert_wait("timer: timeout in", &expired, WAIT);
    report.assert_has("at 2 places");
}

#[test]
fn of_two_timers_in_a_select_the_one_that_fires_has_the_time() {
    async fn short() -> Timed {
        here().after(sleep(2 * WAIT).await)
    }
    let (report, slept) = awaits_of(async {
        tokio::select! {
            () = sleep(100 * WAIT) => unreachable!(),
            slept = short() => slept,
            _ = receive_after(100) => unreachable!(),
        }
    });
    report.assert_wait("timer: Sleep in", &slept, WAIT);
    report.assert_has("at 1 place,");
}

#[test]
fn the_branches_of_a_join_share_its_time() {
    let (report, joined) = awaits_of(async {
        here().after(tokio::join!(receive_after(1), receive_after(1), sleep(3 * WAIT)))
    });
    assert_counted_once(&report, &joined);
    assert!(time_in(cells(report.row("channel: ", ""))[0]) > WAIT.mul_f64(0.95), "{report}");
    assert!(report.total() > 2 * WAIT, "{report}");
}

#[test]
fn futures_unordered_counts_once_and_its_wrapped_futures_tell_their_awaits() {
    let (report, all) = awaits_of(async {
        let futures = FuturesUnordered::from_iter((0..10).map(|_| receive_after(1)));
        here().after(futures.count().await)
    });
    assert_counted_once(&report, &all);
    report.assert_wait("other: FuturesUnordered::poll_next in", &all, WAIT);

    let (report, (all, first)) = awaits_of(async {
        let futures = (0..10).map(|_| stackspy::wrap(receive_after(1)));
        let all = here();
        let first = FuturesUnordered::from_iter(futures).collect::<Vec<_>>().await.swap_remove(0);
        (all.after(()), first)
    });
    assert_counted_once(&report, &all);
    assert!(report.time_at("channel: ", &first) > WAIT.mul_f64(0.95), "{report}");
}

#[test]
fn nested_labels_count_once_and_split_by_either_key() {
    for (key, value) in [("route", "/pay"), ("step", "bank")] {
        let (_turn, spy) = (one_at_a_time(), builder(View::Awaits).by_label(key).start());
        let inner = || Labels::new().with("step", "bank").wrap(receive_after(1));
        let received =
            runtime().block_on(Labels::new().with("route", "/pay").wrap(async { inner().await }));
        let report = Report::of(&spy.close()).from(&format!("Awaits in {key}={value}"));
        report.assert_wait("channel: ", &received, WAIT);
        report.assert_has("1 of 1 future took");
    }
}

#[test]
fn a_waker_that_is_left_over_takes_no_time_from_the_present_await() {
    let (report, received) = awaits_of(async {
        let left_over = std::future::poll_fn(|context| context.waker().clone().into()).await;
        tokio::task::yield_now().await;
        later(|| std::task::Waker::wake(left_over));
        receive_after(2).await
    });
    report.assert_wait("channel: ", &received, 2 * WAIT);
    report.assert_has("at 1 place,");
}

#[test]
fn the_time_after_a_wake_and_before_the_first_poll_is_shown_apart() {
    let (report, received) = awaits_of(async {
        let (sender, receiver) = oneshot::channel();
        later(|| {
            sender.send(()).unwrap();
            tokio::spawn(stackspy::wrap(async {}));
            std::thread::sleep(2 * WAIT);
        });
        let received = here().after(receiver.await);
        sleep(MS).await;
        received
    });
    assert!(
        report.time_at("channel: ", &received) < received.elapsed - WAIT.mul_f64(1.9),
        "{report}"
    );
    for name in ["waiting for a worker", "before the first poll"] {
        assert!(time_in(cells(report.row(name, ""))[0]) > WAIT.mul_f64(1.9), "{report}");
    }
}

#[test]
fn the_slowest_percent_has_its_own_await() {
    let (_turn, spy) = (one_at_a_time(), builder(View::Awaits).start());
    let request = |number: u32| async move {
        sleep(MS).await;
        if number.is_multiple_of(100) { Some(receive_after(5).await) } else { None }
    };
    let (runtime, mut slow) = (runtime(), Vec::new());
    for number in 0..200 {
        slow.extend(runtime.block_on(Labels::new().with("route", "/pay").wrap(request(number))));
    }
    let report = Report::of(&spy.close()).from("The slowest 1% in test: 2 of 200 futures");
    slow.sort_by_key(|timed| timed.elapsed);
    report.assert_wait("channel: ", &slow[1], 5 * WAIT);
    // The median future has no time there.
    assert_eq!(cells(report.row("channel: ", "")).len(), 2, "{report}");
    assert_eq!(cells(report.row("timer: ", "")).len(), 3, "{report}");
}

#[test]
fn a_future_that_is_older_than_the_profile_is_followed_from_its_next_poll() {
    let (_turn, runtime) = (one_at_a_time(), runtime());
    let future = stackspy::wrap(receive_after(1));
    let (began, spy) = (Instant::now(), builder(View::Awaits).start());
    let received = runtime.block_on(future);
    let report = Report::of(&spy.close());
    report.assert_wait("channel: ", &received, WAIT);
    assert!(report.total() < began.elapsed());
    report.assert_lacks("before the first poll");
}

#[test]
fn following_futures_changes_no_count_of_allocations() {
    let (_turn, runtime) = (one_at_a_time(), runtime());
    let counts = || {
        let (_, report) = stackspy::measure(|| runtime.block_on(stackspy::wrap(receive_after(0))));
        (report.allocations(), report.bytes(), report.frees())
    };
    let (_warm_up, unfollowed) = (counts(), counts());
    let _spy = builder(View::Awaits).start();
    assert_eq!(counts(), unfollowed);
}
