//! What recording allocations costs.

use stackspy_workloads::Workload;
use stackspy_workloads::serve::PAIRS;

use crate::median::Median;
use crate::pairs::Timer;
use crate::program::{Build, Program};

/// Prints the names of the columns that [`row`] fills.
fn heading(title: &str) {
    print!("\n{title:<34}");
    let [tuned, held_out] =
        [&Workload::TUNED[..], Workload::HELD_OUT].map(|w| w.iter().map(|w| w.name()));
    tuned.chain(["geomean"]).chain(held_out).for_each(|name| print!("{name:>13}"));
    println!();
}

/// Prints a ratio for each workload, and the geometric mean of those that were tuned on.
fn row(name: &str, ratio: impl Fn(&str) -> Median) {
    let tuned = Workload::TUNED.map(|workload| ratio(workload.name()));
    let held_out = Workload::HELD_OUT.iter().map(|workload| ratio(workload.name()));
    let cells = tuned.into_iter().chain([Median::geometric_mean(&tuned)]).chain(held_out);
    println!("{name:<34}{}", cells.map(|cell| format!("{cell:>13}")).collect::<String>());
}

fn slowdown(timer: Timer, name: &str, build: Build, program: &Program, mode: &str) {
    let plain = Program::build("workers", "plain", build);
    row(name, |work| timer.ratio(&plain.with(&[work]), &program.with(&[work, mode])));
}

pub fn modes(timer: Timer) {
    let spied = Program::build("workers", "spied", Build::Release);
    heading("slowdown, release");
    for (name, mode) in [
        ("installed, off", "off"),
        ("exact, context 5", "context"),
        ("exact, context 5, live heap", "context-live"),
        ("exact, whole stacks", "whole"),
        ("exact, whole stacks, live heap", "live"),
        ("sampled at 512 KiB, live heap", "sampled"),
    ] {
        slowdown(timer, name, Build::Release, &spied, mode);
    }
    let plain = Program::build("workers", "plain", Build::Release);
    row("1 + what callers add to context 5", |work| {
        let [with, without] =
            ["context", "context-without-callers"].map(|mode| spied.with(&[work, mode]));
        let programs = [plain.with(&[work]), with, without].map(|program| program.pinned());
        timer.compare(programs.each_ref(), |[plain, with, without]| 1.0 + (with - without) / plain)
    });
    let costs = Program::build("workers", "costs", Build::Release).pinned();
    for (name, mode) in
        [("first pass, context 5", "context"), ("first pass, whole, live heap", "live")]
    {
        let first_pass = |work: &str| costs.with(&["first-pass", work, mode]).results()[0];
        row(name, |work| Median::of((0..9).map(|_| first_pass(work)).collect()));
    }
}

pub fn peers(timer: Timer) {
    heading("slowdown of peers, release");
    for (peer, build) in [
        ("stats_alloc", Build::Release),
        ("rpprof", Build::Release),
        ("heapscope", Build::FramePointers),
        ("dhat", Build::Release),
    ] {
        slowdown(timer, peer, Build::Release, &Program::build("peers", peer, build), "");
    }
    if std::process::Command::new("heaptrack").arg("--version").output().is_err() {
        return println!("heaptrack is not installed");
    }
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("profile");
    let plain = Program::build("workers", "plain", Build::Release);
    let tracked = plain.under(&["heaptrack", "--output", output.to_str().unwrap()]);
    // heaptrack is not pinned: its analyser is a second process, which may use the other CPU.
    row("heaptrack", |work| {
        timer.compare([&plain.with(&[work]), &tracked.with(&[work])], |[plain, tracked]| {
            tracked / plain
        })
    });
}

pub fn debug(timer: Timer) {
    let spied = Program::build("workers", "spied", Build::Debug);
    heading("slowdown, debug");
    slowdown(timer, "exact, context 5", Build::Debug, &spied, "context");
    slowdown(timer, "exact, whole stacks, live heap", Build::Debug, &spied, "live");
    // One round takes seconds, and the workloads that are left out take far longer.
    let [plain, dhat] = [("workers", "plain"), ("peers", "dhat")]
        .map(|(folder, name)| Program::build(folder, name, Build::Debug));
    println!(
        "dhat on serde_json: {}",
        timer.ratio(&plain.with(&["serde_json"]), &dhat.with(&["serde_json"]))
    );
}

pub fn costs() {
    let [plain, spied, costs] =
        ["plain", "spied", "costs"].map(|name| Program::build("workers", name, Build::Release));
    let plain_instructions = plain.with(&["pairs"]).instructions_per_round();
    println!();
    for mode in ["off", "sampled", "context"] {
        let added = spied.with(&["pairs", mode]).instructions_per_round() - plain_instructions;
        println!("instructions added per call, {mode}: {:.1}", added / (2 * PAIRS) as f64);
    }

    let ratios = Workload::TUNED.map(|workload| {
        let [plain, sampled] =
            [plain.with(&[workload.name()]), spied.with(&[workload.name(), "sampled"])];
        Median {
            value: sampled.instructions_per_round() / plain.instructions_per_round(),
            margin: 0.0,
        }
    });
    println!(
        "instructions when sampled, geometric mean: {:.3}",
        Median::geometric_mean(&ratios).value
    );

    let first = Program::build("workers", "costs", Build::Debug).with(&["first-measure"]);
    println!("first measure, debug: {:.0} ms", first.typical_result() * 1e3);
    let empty = costs.with(&["empty-measure", "100000"]).typical_result();
    println!("later empty measure, release: {:.2} µs", empty * 1e6);
    println!(
        "close to text for syn, release: {:.0} ms",
        costs.with(&["report"]).typical_result() * 1e3
    );
    for (name, sharing) in [("nothing", "unshared"), ("all but 7 frames", "shared")] {
        let bytes = costs.with(&["bytes-per-frame", sharing]).results()[0];
        println!("bytes for each frame of a new stack of 64 that shares {name}: {bytes:.1}");
    }
    let bytes = Workload::TUNED.map(|workload| {
        let [whole, live] = ["whole", "live"]
            .map(|mode| costs.with(&["heap-growth", workload.name(), mode]).results());
        let bytes = (live[0] - whole[0]) / live[1];
        println!("bytes for each live block of {}: {bytes:.1}", workload.name());
        Median { value: bytes, margin: 0.0 }
    });
    println!("their geometric mean: {:.1}", Median::geometric_mean(&bytes).value);
}

/// How much more each of two threads is slowed down than one alone, in the process-wide run.
pub fn threads(timer: Timer) {
    let [plain, spied] =
        ["plain", "spied"].map(|name| Program::build("workers", name, Build::Release));
    let context = spied.under(&["env", "STACKSPY=alloc", "STACKSPY_LIMIT=0"]);
    let live =
        spied.under(&["env", "STACKSPY=live", "STACKSPY_CONTEXT_SIZE=all", "STACKSPY_LIMIT=0"]);
    let exact = live.under(&["env", "STACKSPY_EXACT_PEAK=1"]);
    let modes = [
        ("context 5", context),
        ("whole stacks, live heap", live),
        ("the same, exact peak", exact),
    ];
    let growth = |spied: &Program, work: &str, combine: fn([f64; 4]) -> f64| {
        let twice = format!("{work}-twice");
        let programs = [
            plain.with(&[work]),
            spied.with(&[work, "off"]),
            plain.with(&[&twice]),
            spied.with(&[&twice, "off"]),
        ];
        timer.compare(programs.each_ref(), combine)
    };
    heading("slowdown, two threads over one");
    for (name, spied) in &modes {
        row(name, |work| growth(spied, work, |[a, b, c, d]| (d / c) / (b / a)));
    }
    for (name, spied) in &modes {
        let cost = growth(spied, "pairs", |[a, b, c, d]| (d - c) / (b - a));
        println!("cost of an allocation in a bare loop, two threads over one, {name}: {cost}");
    }
    let costs = Program::build("workers", "costs", Build::Release);
    for workload in [Workload::Toml, Workload::Regex] {
        let plain = costs.with(&["many-threads", workload.name()]);
        let live = plain.under(&["env", "STACKSPY=live", "STACKSPY_LIMIT=0"]);
        let more = (live.results()[0] - plain.results()[0]) / f64::from(1 << 20);
        println!(
            "2,000 threads that have each run {} once, under `live`: {more:.0} MiB more",
            workload.name()
        );
    }
}
