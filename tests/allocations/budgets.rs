//! Budgets, their failures, the history and baselines.

use std::hint::black_box;
use std::sync::OnceLock;

use stackspy::{Budget, measure};

use crate::churn;
use crate::support::{self, Outcome, assert_has, assert_lacks, build};

/// 3 allocations, 250 bytes, 150 at the peak and 50 left.
#[inline(never)]
fn work() -> Vec<u8> {
    let kept = black_box(Vec::with_capacity(50));
    churn(2, 100);
    kept
}

#[test]
fn each_limit_passes_at_its_value_and_fails_just_below() {
    type Setter = fn(Budget, u64) -> Budget;
    let cases: [(Setter, u64, &str); 5] = [
        (Budget::max_allocations, 3, "3 allocations, limit 2 (+1)"),
        (Budget::exact_allocations, 3, "3 allocations, expected 2 (+1)"),
        (Budget::max_bytes, 250, "250 bytes requested, limit 249 (+1)"),
        (Budget::max_peak_bytes, 150, "150 bytes at the peak, limit 149 (+1)"),
        (Budget::max_live_bytes, 50, "50 bytes left alive, limit 49 (+1)"),
    ];
    for (set, actual, message) in cases {
        assert_eq!(set(Budget::new(), actual).check(work).capacity(), 50);
        let failure = set(Budget::new().name("row"), actual - 1).try_check(work).unwrap_err();
        assert_has(&failure.to_string(), &format!("allocation budget \"row\" exceeded: {message}"));
        assert_has(&failure.to_string(), &format!("({actual})."));
    }
}

#[test]
#[should_panic(expected = "allocation budget missed: 3 allocations, expected 4 (-1)")]
fn an_exact_budget_also_fails_below() {
    Budget::new().exact_allocations(4).check(work);
}

#[test]
#[should_panic(expected = "the first message")]
fn a_panic_inside_keeps_its_own_message() {
    Budget::zero().check(|| panic!("the {} message", black_box("first")));
}

#[test]
fn a_warm_up_runs_lazy_statics_first() {
    static TABLE: OnceLock<Vec<u8>> = OnceLock::new();
    assert_eq!(Budget::zero().check_warm(|| TABLE.get_or_init(|| vec![1; 9]).len()), 9);
}

#[test]
fn neither_the_environment_nor_a_nested_scope_gets_around_a_budget() {
    let variables = [
        ("STACKSPY_SAMPLE_EVERY", "1GiB"),
        ("STACKSPY_SCOPE", "none"),
        ("STACKSPY_FILTER_ROOT", "x"),
    ];
    support::in_child(&variables, || {
        let failure = Budget::zero().try_check(|| measure(work)).unwrap_err();
        assert_has(&failure.to_string(), "3 allocations, limit 0");
        assert_has(&failure.to_string(), "churn");
    })
    .map(Outcome::succeeded);
}

#[test]
fn the_site_that_broke_a_limit_on_bytes_comes_first() {
    #[inline(never)]
    fn one_large_block() -> Vec<u8> {
        black_box(Vec::with_capacity(10 << 20))
    }
    #[inline(never)]
    fn many_small_blocks() -> [Vec<u8>; 9] {
        black_box([8; 9].map(Vec::with_capacity))
    }
    for limit in [Budget::max_bytes, Budget::max_peak_bytes, Budget::max_live_bytes] {
        let failure =
            limit(Budget::new(), 1000).try_check(|| (many_small_blocks(), one_large_block()));
        let failure = failure.unwrap_err().to_string();
        assert!(
            failure.find("one_large_block").unwrap() < failure.find("many_small_blocks").unwrap(),
            "{failure}"
        );
    }
}

#[test]
fn a_failure_cuts_no_name_at_any_width() {
    support::in_child(&[("COLUMNS", "20")], || {
        let failure = Budget::zero().try_check(work).unwrap_err().to_string();
        assert_has(&failure, " in allocations::budgets::work");
        assert_lacks(&failure, "…");
    })
    .map(Outcome::succeeded);
}

#[test]
fn a_spy_that_outlives_unrecorded_hides_nothing_after_it() {
    let failure = Budget::zero().try_check(|| {
        let spy = stackspy::unrecorded(|| stackspy::AllocSpy::builder().start().unwrap());
        churn(3, 10);
        assert_eq!(spy.close().unwrap().allocations(), 3);
    });
    assert_has(&failure.unwrap_err().to_string(), "3 allocations, limit 0");
}

#[test]
fn a_baseline_lies_beside_its_source_on_any_platform() {
    if support::is_child() {
        let count = std::env::var("COUNT").unwrap().parse().unwrap();
        return Budget::new().baseline("beside").check(|| churn(count, 8));
    }
    let project = tempfile::tempdir().unwrap();
    let source = project.path().join(file!());
    std::fs::create_dir_all(source.parent().unwrap()).unwrap();
    std::fs::write(&source, "").unwrap();
    let run = |count: &str, update: &str| {
        let variables = [("COUNT", count), ("STACKSPY_UPDATE", update)];
        support::run(support::this_test().envs(variables).current_dir(&project))
    };
    run("2", "1").succeeded();
    assert_eq!(source.with_file_name("baselines").read_dir().unwrap().count(), 1);
    run("2", "0").succeeded();
    assert_has(&run("3", "0").stdout, "+1  +8 B  2 → 3");
}

#[test]
fn diff_matches_sites_by_function_and_call() {
    let old = measure(work).1;
    let new = measure(|| (work(), churn(1, 100))).1;
    let diff = stackspy::diff(&old, &new);
    let [change] = diff.changes() else { panic!("{diff}") };
    assert_eq!(change.function(), "allocations::churn");
    assert_eq!((change.allocations(), change.bytes()), ((2, 3), (200, 300)));
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
#[cfg(target_os = "linux")]
fn a_failure_is_at_the_callers_line_and_shows_what_changed_since_the_last_pass() {
    let program = build::rust("budget", &["-g"]);
    let run = |arguments: &[&str]| support::run(support::command(&program.path).args(arguments));

    let first = run(&["regressed"]).stderr;
    assert_has(
        &first,
        "tests/programs/budget.rs:28:12:\nallocation budget exceeded: 22 allocations",
    );
    assert_has(&first, "has not passed here yet");
    assert_has(&first, "format! in budget::parse");

    run(&[]).succeeded();
    let history = program.folder.path().join("stackspy-history");
    let history = history.read_dir().unwrap().next().unwrap().unwrap().path();
    let written = history.metadata().unwrap().modified().unwrap();
    run(&[]).succeeded();
    assert_eq!(history.metadata().unwrap().modified().unwrap(), written);

    let second = run(&["regressed"]).stderr;
    assert_has(&second, "+1  +8 B  0 → 1  String::clone\n        in budget::remember");
    assert_has(&second, "2 other sites are unchanged");
    assert_lacks(&second, "format!");

    std::fs::write(&history, "damaged").unwrap();
    assert_has(&run(&["regressed"]).stderr, "has not passed here yet");
    run(&[]).succeeded();
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
#[cfg(target_os = "linux")]
fn a_baseline_is_made_on_request_and_then_enforced() {
    let project = tempfile::tempdir().unwrap();
    let remap =
        format!("--remap-path-prefix={}={}", env!("CARGO_MANIFEST_DIR"), project.path().display());
    let program = build::rust("budget", &["-g", &remap]);
    let run = |argument: &str, update: &str| {
        let mut command = support::command(&program.path);
        support::run(
            command.arg("baseline").args(argument.split(' ')).env("STACKSPY_UPDATE", update),
        )
    };
    let missing = run("", "0");
    assert_eq!(missing.status.code(), Some(101));
    assert_has(&missing.stderr, "To make it, run the test with STACKSPY_UPDATE=1");

    run("", "1").succeeded();
    let file = project.path().join("programs/baselines/parse.debug.toml");
    let text = std::fs::read_to_string(&file).unwrap();
    assert_has(&text, "\"budget::parse\".\"collect\" = { allocations = 1, bytes = 480 }\n");

    std::fs::write(&file, text.replace('\n', "  \r\n\r\n")).unwrap();
    run("", "0").succeeded();
    run("regressed tolerant", "0").succeeded();
    let grown = run("regressed", "0").stderr;
    assert_has(&grown, "allocation baseline \"parse\" exceeded");
    assert_has(&grown, "0 → 1  String::clone");

    std::fs::write(&file, include_str!("../released/baseline-1.toml")).unwrap();
    run("", "0").succeeded();
    assert_has(&run("regressed", "0").stderr, "2 other sites are unchanged");

    std::fs::write(&file, text.replace("[sites]", "<<<<<<< HEAD\n[sites]")).unwrap();
    assert_has(
        &run("", "0").stderr,
        "parse.debug.toml: line 10 starts an unresolved merge conflict",
    );
}
