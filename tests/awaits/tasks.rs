//! The futures that are alive, with their place, number and age.

use stackspy::{Metric, View};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::report::{MS, Report, WAIT, builder, cells, one_at_a_time, runtime, time_in};

async fn watch() {
    static NEVER: Notify = Notify::const_new();
    NEVER.notified().await;
}

#[test]
fn tasks_are_told_apart_by_where_they_were_wrapped_and_where_they_wait() {
    let (_turn, spy, runtime) = (one_at_a_time(), builder(View::Tasks).start(), runtime());
    let line = runtime.block_on(async {
        let line = line!() + 2;
        for _ in 0..1500 {
            tokio::spawn(stackspy::wrap(watch()));
            tokio::spawn(stackspy::wrap(async {}));
        }
        for _ in 0..20 {
            tokio::spawn(stackspy::wrap(async { timeout(10_000 * WAIT, watch()).await }));
        }
        tokio::spawn(stackspy::wrap(std::future::pending::<()>()));
        let aborted = tokio::spawn(stackspy::wrap(watch()));
        tokio::spawn(async {}).await.unwrap();
        aborted.abort();
        aborted.await.unwrap_err();
        sleep(WAIT).await;
        line
    });
    let while_running = spy.snapshot();
    // A task that its runtime drops has never ended, and its wait is not among the awaits.
    drop(runtime);
    for profile in [while_running, spy.close()] {
        let report = Report::of(&profile);
        report.assert_has("Tasks in test: 1,521 alive");
        let rows =
            Vec::from_iter(report.0.lines().filter(|row| row.starts_with("event: Notified in")));
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| cells(row)[0])),
            ["1,500", "20"],
            "{report}"
        );
        assert!(time_in(cells(rows[0])[1]) >= WAIT, "{report}");
        report.row("    in wrapped future", &format!("tasks.rs:{line}:"));
        assert_eq!(cells(report.row("other: [nothing can wake it]", ""))[0], "1");
        let at_watch = profile.contexts().into_iter().filter(|it| it.value(Metric::Tasks) >= 20);
        assert_eq!(at_watch.map(|it| it.value(Metric::Tasks)).sum::<u64>(), 1520);
    }
}

#[test]
fn a_leak_keeps_growing_and_a_pool_does_not() {
    let (_turn, spy, runtime) = (one_at_a_time(), builder(View::Tasks).start(), runtime());
    runtime.block_on(async {
        (0..1000).for_each(|_| drop(tokio::spawn(stackspy::wrap(sleep(10_000 * WAIT)))));
        let mut times = tokio::time::interval(10 * MS);
        for _ in 0..400 {
            times.tick().await;
            tokio::spawn(stackspy::wrap(watch()));
        }
    });
    let report = Report::of(&spy.close());
    report.assert_has("keeps growing");
    let rate = cells(report.row("event: ", ""))[2].parse::<f64>().unwrap();
    assert!((70.0..130.0).contains(&rate), "{report}");
    assert_eq!(report.0.matches("keeps growing").count(), 1, "{report}");
}
