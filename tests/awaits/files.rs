//! Profiles of futures are saved, read, cut, added up and compared.

use std::time::Duration;

use stackspy::{Labels, Metric, Profile, View};
use stackspy_model::Recording;
use stackspy_report::{Merger, ProfileContents};
use tokio::time::sleep;

use crate::report::{Report, WAIT, builder, one_at_a_time, runtime};

async fn call_bank(time: Duration) {
    sleep(time).await;
}

/// A profile with an await, and after a pause with a long poll and a task that stays.
fn profile(bank_time: Duration) -> Profile {
    let (_turn, runtime) = (one_at_a_time(), runtime());
    let spy = stackspy::AsyncSpy::builder().name("test").width(300).start();
    runtime.block_on(async {
        Labels::new().with("route", "/pay").wrap(call_bank(bank_time)).await;
        sleep(10 * WAIT).await;
        tokio::spawn(stackspy::wrap(std::future::pending::<()>()));
        tokio::spawn(stackspy::wrap(async { std::thread::sleep(WAIT) })).await.unwrap();
    });
    spy.close()
}

#[test]
fn a_saved_profile_has_all_three_views_and_can_be_cut_and_added_up() {
    let (profile, folder) = (profile(WAIT), tempfile::tempdir().unwrap());
    let saved = |name: &str| {
        profile.save(folder.path().join(name)).unwrap();
        Profile::load(folder.path().join(name)).unwrap()
    };
    let whole = Recording::from_profile(saved("async.json"));
    let report_of = |mut recording: Recording| {
        recording.presentation.width = Some(300);
        Report::of(&recording.into_profile())
    };
    let report = report_of(whole.clone());
    assert_eq!(report.0, profile.to_string());
    report.assert_has_all(&["call_bank", "slowest 1%", "Polls in test: 1 of", "test: 1 alive"]);
    for metric in [Metric::Nanoseconds, Metric::Waits, Metric::Tasks] {
        assert_eq!(saved("async.pb.gz").total(metric), profile.total(metric));
    }
    assert_eq!(saved("async.folded").total(Metric::Samples), profile.total(Metric::Nanoseconds));

    let middle = whole.facts.duration - 6 * WAIT;
    let [early, late] = [Duration::ZERO..middle, middle..Duration::MAX].map(|range| {
        let mut part = whole.clone();
        part.cut(range).unwrap();
        report_of(part)
    });
    early.assert_has_all(&["call_bank", "Polls in test: none", "Tasks in test: 0 alive"]);
    late.assert_has_all(&["Polls in test: 1 took", "Tasks in test: 1 alive"]);
    late.assert_lacks("call_bank");

    let mut merger = Merger::new(whole.clone());
    merger.add(whole).unwrap();
    let sum = report_of(merger.finish());
    sum.assert_has_all(&["1 of 2 futures", "more: 2 of", "more: 2 alive"]);
}

#[test]
fn a_comparison_names_the_await_that_has_become_slower() {
    let sides = [WAIT, 10 * WAIT].map(|time| Recording::from_profile(profile(time)));
    let comparison = stackspy_report::compare(sides, false, false);
    let first_row = comparison.text.lines().skip_while(|line| !line.starts_with('─')).nth(1);
    assert!(
        first_row.unwrap().starts_with("timer: Sleep in files::call_bank"),
        "{}",
        comparison.text
    );
    assert_eq!(comparison.excesses(50.0).unwrap().len(), 1);
}

#[test]
fn without_a_wrapper_the_report_tells_which_line_to_add() {
    let (_turn, spy) = (one_at_a_time(), builder(View::Awaits).start());
    runtime().block_on(call_bank(Duration::ZERO));
    Report::of(&spy.close()).assert_has("`stackspy::wrap(…)` around a future");
}
