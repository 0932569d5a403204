//! What it costs to depend on stackspy: crates, and the CPU time of a clean build.

use std::path::Path;
use std::process::Command;

use crate::median::Median;

pub fn run() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let by_path = |folder: &str| format!("{{ path = {:?} }}", checkout.join(folder));
    let dependencies = [
        ("dhat", "\"0.3.3\"".to_owned()),
        ("stackspy-alloc-spy", by_path("alloc-spy")),
        ("stackspy", by_path(".")),
    ];
    let projects = dependencies.each_ref().map(|(name, source)| {
        let project = tempfile::tempdir().unwrap();
        let package = "[package]\nname = \"user\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"";
        let manifest = format!("{package}\n[dependencies]\n{name} = {source}\n");
        std::fs::write(project.path().join("Cargo.toml"), manifest).unwrap();
        std::fs::write(project.path().join("lib.rs"), "").unwrap();
        project
    });
    println!();
    for (profile, builds) in [("dev", 3), ("release", 1)] {
        let turn = |_| projects.each_ref().map(|project| clean_build(project.path(), profile));
        let turns = Vec::from_iter((0..builds).map(turn));
        for (at, (name, _)) in dependencies.iter().enumerate() {
            let seconds = Median::of(turns.iter().map(|turn| turn[at].1).collect()).value;
            println!(
                "{name}, {profile}: {} other crates, {seconds:.1} CPU-seconds",
                turns[0][at].0
            );
        }
    }
}

/// The crates besides the project and its one dependency, and the seconds.
fn clean_build(project: &Path, profile: &str) -> (usize, f64) {
    let target = tempfile::tempdir().unwrap();
    let mut build = Command::new("time");
    build.args(["--format=%U %S", env!("CARGO"), "build", "--profile", profile]);
    build.arg("--target-dir").arg(target.path());
    // Cargo builds crates from a registry without incremental data, and those from a path with it.
    build.env("CARGO_INCREMENTAL", "0");
    let output = build.current_dir(project).output().expect("GNU time is needed");
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    let seconds = log.lines().last().unwrap().split(' ').map(|time| time.parse::<f64>().unwrap());
    (log.matches("Compiling ").count() - 2, seconds.sum())
}
