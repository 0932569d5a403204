//! Slowdowns with static musl and under Wine. `.ci/run install` sets up what they need.

use std::path::{Path, PathBuf};
use std::process::Command;

use stackspy_workloads::Workload;

use crate::median::Median;
use crate::pairs::Timer;
use crate::program::{Build, Program};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The plain program and the one with stackspy, for a target.
fn cross_build(target: &str) -> [Program; 2] {
    let folder = Path::new(ROOT).join("target/platforms");
    let mut cargo = Command::new(Path::new(ROOT).join("../.ci/cargo"));
    cargo.args(["build", "--quiet", "--release", "--ignore-rust-version", "-Zbuild-std"]);
    cargo.args(["--target", target, "--target-dir"]).arg(&folder).env("RUSTC_BOOTSTRAP", "1");
    let status = cargo.current_dir(Path::new(ROOT).join("platforms")).status().unwrap();
    assert!(status.success(), "cannot build for {target}");
    let extension = if target.contains("windows") { "exe" } else { "" };
    let path =
        |name: &str| folder.join(target).join("release").join(name).with_extension(extension);
    ["cross_plain", "cross_spied"].map(path).map(Program::at)
}

pub fn run(timer: Timer) {
    let prefix: PathBuf = [ROOT, "../target/wine"].iter().collect();
    let wine = ["env", "WINEDEBUG=-all", &format!("WINEPREFIX={}", prefix.display()), "wine"];
    let platforms = [
        ["plain", "spied"].map(|name| Program::build("workers", name, Build::Release)),
        cross_build("x86_64-unknown-linux-musl"),
        cross_build("x86_64-pc-windows-gnu").map(|program| program.under(&wine)),
    ];
    // Starting a program under Wine takes long.
    let timer = Timer { seconds: timer.seconds / 2.0 };
    println!("\n{:<34}{:>13}{:>13}{:>13}", "slowdown, geometric mean", "glibc", "musl", "Wine");
    for (name, mode, variable) in [
        ("exact, context 5", "context", ""),
        ("exact, whole stacks, live heap", "live", ""),
        ("sampled at 512 KiB, live heap", "sampled", ""),
        ("the sampler, 1 kHz", "off", "cpu"),
    ] {
        print!("{name:<34}");
        // Under Wine, the sampler of a program that waits for its turn would slow the other one down.
        let measured = if variable.is_empty() { &platforms[..] } else { &platforms[..2] };
        for [plain, spied] in measured {
            let spied = spied.under(&["env", &format!("STACKSPY={variable}"), "STACKSPY_LIMIT=1"]);
            let ratio = |work: &str| timer.ratio(&plain.with(&[work]), &spied.with(&[work, mode]));
            print!("{:>13}", Median::geometric_mean(&Workload::TUNED.map(|it| ratio(it.name()))));
        }
        println!();
    }
}
