//! SQLite's heap, as `track_malloc!` and heaptrack see it. It needs both installed, so it runs only
//! on request: `cargo test --test sqlite`.

pub mod support;

use std::fs::File;
use std::path::Path;
use std::process::Command;

use stackspy::{Limit, Metric, Profile};
use support::{assert_has, build, command, run};

/// Allocations, their bytes, and the bytes at the peak.
type Totals = [f64; 3];

fn run_one_round(command: &mut Command, folder: &Path) {
    std::fs::write(folder.join("input"), "\n").unwrap();
    run(command.stdin(File::open(folder.join("input")).unwrap()).current_dir(folder)).succeeded();
}

fn heaptracks_totals(library: &str) -> Totals {
    let program = build::rust("sqlite", &[library, "-lm"]);
    let folder = program.folder.path();
    run_one_round(command("heaptrack").args(["--output", "saved"]).arg(&program.path), folder);
    let saved = ["saved.zst", "saved.gz"].into_iter().find(|name| folder.join(name).exists());
    let mut print = Command::new("heaptrack_print");
    print.args(["--print-histogram", "sizes", saved.unwrap()]).current_dir(folder);
    let summary = run(&mut print).succeeded().stdout;

    let (mut allocations, mut bytes) = (0.0, 0.0);
    for line in std::fs::read_to_string(folder.join("sizes")).unwrap().lines() {
        let (size, count) = line.split_once('\t').unwrap();
        let [size, count] = [size, count].map(|number| number.parse::<f64>().unwrap());
        (allocations, bytes) = (allocations + count, bytes + size * count);
    }
    let peak = summary.lines().find_map(|line| line.strip_prefix("peak heap memory consumption: "));
    let megabytes: f64 = peak.and_then(|peak| peak.strip_suffix('M')).unwrap().parse().unwrap();
    [allocations, bytes, megabytes * 1e6]
}

fn check(library: &str) {
    let program = build::rust("sqlite", &[library, "-lm", "--cfg=tracked"]);
    let mut tracked = command(&program.path);
    tracked.env("STACKSPY", "live").env("STACKSPY_OUTPUT", "p.json");
    run_one_round(&mut tracked, program.folder.path());
    let profile = Profile::load(program.folder.path().join("p.json")).unwrap();
    let ours: Totals =
        [Metric::Allocations, Metric::Bytes, Metric::PeakBytes].map(|of| profile.total(of) as f64);
    let theirs = heaptracks_totals(library);
    println!("{library}: {ours:?} beside {theirs:?}");
    assert!(ours.iter().zip(theirs).all(|(ours, theirs)| (ours / theirs - 1.0).abs() < 0.01));

    let paths = support::time::paths(&profile.clone().metric(Metric::Bytes));
    let is_whole = |path: &[String]| {
        let place = |name: &str| path.iter().position(|frame| frame == name);
        place("sqlite::use_database").is_some_and(|rust| Some(rust) < place("sqlite3_exec"))
    };
    let rooted: u64 = paths.iter().filter(|(path, _)| is_whole(path)).map(|(_, bytes)| bytes).sum();
    assert!(rooted as f64 > 0.99 * ours[1], "{rooted}");
    assert_has(
        &profile.limit(Limit::All).width(200).to_string().replace('*', ""),
        "for sqlite::use_database",
    );
}

#[test]
fn a_static_sqlite_has_heaptracks_totals_and_peak() {
    check("-lstatic=sqlite3");
}

#[test]
fn a_shared_sqlite_has_heaptracks_totals_and_peak() {
    check("-ldylib=sqlite3");
}

#[test]
fn the_macro_is_refused_where_it_cannot_work() {
    let refusal = build::refusal("sqlite", &["--cfg=tracked", "-Ctarget-feature=+crt-static"]);
    assert_has(&refusal, "track_malloc!() needs Linux with glibc, linked dynamically");
}
