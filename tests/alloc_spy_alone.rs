//! `stackspy-alloc-spy` without any feature, in programs that have no other part of stackspy.
//! It builds that crate anew, so it runs only on request: `cargo test --test alloc_spy_alone`.

pub mod support;

use std::process::Command;

use support::build::{Program, rust_on_alloc_spy};
use support::{Outcome, assert_has, assert_lacks};

fn run(program: &Program, arguments: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let mut command = support::command(&program.path);
    support::run(
        command.current_dir(&program.folder).args(arguments).envs(variables.iter().copied()),
    )
}

#[test]
fn a_failing_budget_says_what_changed() {
    let program = rust_on_alloc_spy("budget", &["-g"]);
    run(&program, &[], &[]).succeeded();
    let failure = run(&program, &["regressed"], &[]).stderr;
    assert_has(&failure, "0 → 1  String::clone\n        in budget::remember");
}

#[test]
fn the_variables_report_on_the_whole_program() {
    let program = rust_on_alloc_spy("callers", &["-g"]);
    let printed = run(&program, &[], &[("STACKSPY", "live")]).succeeded().stderr;
    assert_has(&printed, "stackspy: callers, all threads");
    assert_has(&printed, "at the peak");
    assert_lacks(&printed, "serves only");

    run(&program, &[], &[("STACKSPY", "alloc"), ("STACKSPY_OUTPUT", "a.folded")]).succeeded();
    let folded = std::fs::read_to_string(program.folder.path().join("a.folded")).unwrap();
    assert_has(&folded, "callers::outer;callers::physical");
}

#[test]
fn what_is_missing_is_named_and_no_report_is_lost() {
    let program = rust_on_alloc_spy("budget", &["-g"]);
    for (file, feature) in
        [("a.json", "json"), ("a.pb.gz", "pprof"), ("a.html", "html"), ("a.svg", "svg")]
    {
        let printed = run(&program, &[], &[("STACKSPY", "alloc"), ("STACKSPY_OUTPUT", file)])
            .succeeded()
            .stderr;
        assert_has(&printed, &format!("needs stackspy's `{feature}` feature"));
        assert_has(&printed, "stackspy: budget, all threads");
        assert!(!program.folder.path().join(file).exists());
    }
    let baseline = run(&program, &["baseline"], &[]);
    assert_eq!(baseline.status.code(), Some(101));
    assert_has(&baseline.stderr, "needs stackspy's `baselines` feature");
    assert_has(
        &run(&program, &[], &[("STACKSPY", "cpu")]).succeeded().stderr,
        "depend on the crate stackspy",
    );
}

#[test]
fn compressed_debug_info_is_named_here_and_read_by_the_whole_crate() {
    let flags = ["-g", "-Clink-arg=-Wl,--compress-debug-sections=zlib"];
    let printed = run(&rust_on_alloc_spy("callers", &flags), &[], &[]).stderr;
    assert_has(&printed, "`compressed-debug-info` feature");
    assert_has(&run(&support::build::rust("callers", &flags), &[], &[]).stderr, "callers.rs:");
}

/// The crates that a build takes, one line for each.
fn tree(package: &str, arguments: &[&str]) -> Vec<String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--offline", "--prefix=none", "--no-dedupe", "--package", package]);
    cargo.args(arguments);
    let mut lines: Vec<_> =
        support::run(&mut cargo).succeeded().stdout.lines().map(str::to_owned).collect();
    lines.sort();
    lines.dedup();
    lines
}

#[test]
fn it_takes_at_most_22_crates_of_other_projects_and_no_procedural_macro() {
    let crates = tree("stackspy-alloc-spy", &["--edges=normal,build"]);
    let of_others = crates.iter().filter(|line| !line.starts_with("stackspy-")).count();
    assert!((10..=22).contains(&of_others), "{crates:#?}");
    assert_lacks(&crates.concat(), "proc-macro");
}

#[test]
fn the_whole_crate_takes_one_syn_besides_prosts_and_its_examples_none_of_the_tests_workloads() {
    // prost's derive has no release for the syn that all other macros use.
    let crates = tree("stackspy", &["--edges=normal,build,dev", "--prune=prost-derive"]);
    let count =
        |name: &str| crates.iter().filter(|line| line.starts_with(&format!("{name} "))).count();
    assert_eq!(["syn", "rhai", "tokio", "mimalloc"].map(count), [1, 0, 0, 0], "{crates:#?}");
}
