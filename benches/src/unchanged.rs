//! What `stackspy run` and `cargo stackspy test` cost, from the start to a readable report.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use stackspy_workloads::Workload;

use crate::median::Median;
use crate::pairs::{Timer, Worker};
use crate::program::{Build, Program};

const TURNS: usize = 7;
const TESTS: usize = 1000;

/// The seconds that a command takes, given a line of input for each round of work.
fn seconds(mut command: Command, rounds: usize) -> f64 {
    let began = Instant::now();
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all("\n".repeat(rounds).as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "{command:?} failed");
    began.elapsed().as_secs_f64()
}

pub fn run(timer: Timer) {
    let [plain, spied] =
        ["plain", "spied"].map(|name| Program::build("workers", name, Build::Release));
    let stackspy = Program::build("../cli", "stackspy", Build::Release);
    let folder = tempfile::tempdir().unwrap();
    let tracked = folder.path().join("profile");
    // heaptrack adds the extension of whichever compressor it has found.
    let heaptrack = r#"rm -f "$0".*; heaptrack --output "$0" "$@" && heaptrack_print "$0".*"#;
    let names = ["run/plain", "line/plain", "heaptrack/plain", "run/line", "run/heaptrack"];
    println!(
        "\n{:<16}{}",
        "whole runs",
        String::from_iter(names.map(|name| format!("{name:>17}")))
    );
    let print = |name: &str, ratios: [Median; 5]| {
        println!("{name:<16}{}", String::from_iter(ratios.map(|ratio| format!("{ratio:>17}"))));
        ratios
    };
    let rows = Workload::TUNED.map(|workload| {
        let plain = plain.with(&[workload.name()]);
        let rounds = (timer.seconds / 4.0 * 1e9 / Worker::start(&plain).round()).ceil() as usize;
        let programs = [
            plain.clone(),
            spied.with(&[workload.name(), "off"]).under(&[
                "env",
                "STACKSPY=live",
                "STACKSPY_CONTEXT_SIZE=all",
            ]),
            plain.under(&[stackspy.path(), "run", "--"]),
            plain.under(&["sh", "-c", heaptrack, tracked.to_str().unwrap()]),
        ];
        let turns = (0..TURNS).map(|_| {
            let [plain, line, run, heaptrack] =
                programs.each_ref().map(|it| seconds(it.command(), rounds));
            [run / plain, line / plain, heaptrack / plain, run / line, run / heaptrack]
        });
        let turns = Vec::from_iter(turns);
        print(
            workload.name(),
            std::array::from_fn(|at| Median::of(turns.iter().map(|it| it[at]).collect())),
        )
    });
    print("geomean", std::array::from_fn(|at| Median::geometric_mean(&rows.map(|row| row[at]))));
    let added = (0..21).map(|_| {
        let mut profiled = stackspy.command();
        profiled.args(["run", "--", "true"]);
        (seconds(profiled, 0) - seconds(Command::new("true"), 0)) * 1e3
    });
    println!("added to a program that does nothing: {} ms", Median::of(added.collect()));
    suite();
}

/// The time that profiling adds to a suite of small tests, once both are built.
fn suite() {
    let (command, package) =
        (Program::build("../cli", "cargo-stackspy", Build::Release), tempfile::tempdir().unwrap());
    let test = |number| {
        format!(
            "#[test] fn test_{number}() {{ assert!(!vec![{number}.to_string(); 9].concat().is_empty()); }}\n"
        )
    };
    std::fs::write(package.path().join("lib.rs"), String::from_iter((0..TESTS).map(test))).unwrap();
    let manifest =
        "[package]\nname = 'suite'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n";
    std::fs::write(package.path().join("Cargo.toml"), manifest).unwrap();
    let time = |program: &str, more: &[&str]| {
        let mut command = Command::new(program);
        command.args(["test", "--lib"]).args(more).current_dir(&package);
        seconds(command, 0)
    };
    let added =
        (0..=TURNS).map(|_| time(command.path(), &["-o", "profiles"]) - time(env!("CARGO"), &[]));
    println!("added to {TESTS} small tests: {} s", Median::of(Vec::from_iter(added).split_off(1)));
}
