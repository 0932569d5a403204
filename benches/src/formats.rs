//! How the command's time and memory grow, and how soon a large page opens and is redrawn.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::program::{Build, Program};

/// Distinct stacks of 20 frames, from some thousand functions.
fn write_stacks(path: &Path, count: u64) {
    let mut out = std::io::BufWriter::new(std::fs::File::create(path).unwrap());
    for stack in 0..count {
        let path = stack.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let frame =
            |depth: u64| format!("app::module{depth}::function{}", (path >> (62 - 2 * depth)) % 97);
        writeln!(out, "{} {}", (0..20).map(frame).collect::<Vec<_>>().join(";"), 1 + stack % 13)
            .unwrap();
    }
}

pub fn run() {
    let (command, folder) =
        (Program::build("../cli", "stackspy", Build::Release), tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    println!();
    for count in [1_000_000, 100_000] {
        write_stacks(Path::new(&path("in.folded")), count);
        for (from, to) in [
            ("in.folded", "a.json"),
            ("a.json", "a.txt"),
            ("a.json", "a.pb.gz"),
            ("a.json", "a.html"),
        ] {
            let timed = command.with(&["show", &path(from), "-o", &path(to)]).under(&[
                "time",
                "-f",
                "%e s, %M KiB",
            ]);
            let output = timed.command().output().expect("GNU time is needed");
            print!("{count} stacks, {from} to {to}: {}", String::from_utf8_lossy(&output.stderr));
        }
    }
    time_page(&command);
}

fn time_page(command: &Program) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/page");
    let installed = Command::new("npm").args(["ci", "--silent"]).current_dir(&tests).status();
    assert!(installed.expect("Node is needed").success());
    let mut node = Command::new("node");
    node.arg(tests.join("timing.js")).env("TEST_COMMAND", command.command().get_program());
    assert!(node.status().unwrap().success());
}
