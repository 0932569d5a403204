//! `cargo stackspy` on a workspace that knows nothing of it.

use std::process::Command;

use crate::Scratch;
use crate::support::{self, Outcome, assert_has, assert_lacks, build};

const LIBRARY: &str = r#"
/// ```
/// assert_eq!(words::copies(2).len(), 2);
/// ```
pub fn copies(count: usize) -> Vec<Box<u64>> {
    let mut copies = Vec::with_capacity(count);
    (0..count).for_each(|_| copies.push(Box::new(0))); // grows
    copies
}

#[test]
fn nothing() {}

#[test]
fn ten() {
    println!("{}", copies(10).len());
}

#[test]
fn leaves_one() {
    Box::leak(Box::new([0u8; 100]));
}

#[test]
fn on_threads() {
    (0..8).for_each(|_| drop(std::thread::spawn(|| copies(50)).join()));
}

#[test]
#[should_panic]
fn panics() {
    panic!();
}

#[test]
#[ignore]
fn fails() {
    panic!("on purpose");
}
"#;

const PROGRAM: &str = r#"
fn main() {
    let toolchain = std::process::Command::new("rustc").arg("--version").output().unwrap();
    std::hint::black_box((toolchain, words::copies(5000)));
    std::process::exit(std::env::args().len() as i32);
}
"#;

const INTEGRATION: &str = r#"
#[test]
fn runs_the_program() {
    assert_eq!(std::process::Command::new(env!("CARGO_BIN_EXE_app")).status().unwrap().code(), Some(1));
    assert!(std::path::Path::new("tests/whole.rs").exists());
}
"#;

fn workspace() -> Scratch {
    let scratch = Scratch::new();
    let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2024'\n");
    scratch.write("Cargo.toml", "[workspace]\nmembers = ['app', 'words']\nresolver = '3'\n[profile.release]\nstrip = true\nlto = true");
    scratch.write("words/Cargo.toml", &package("words"));
    scratch.write("words/src/lib.rs", LIBRARY);
    let own_main = "[[test]]\nname = 'own_main'\nharness = false\n";
    scratch.write(
        "app/Cargo.toml",
        &format!("{}{own_main}[dependencies]\nwords.path = '../words'", package("app")),
    );
    scratch.write("app/src/main.rs", PROGRAM);
    scratch.write("app/tests/whole.rs", INTEGRATION);
    scratch.write("app/tests/own_main.rs", "fn main() { std::hint::black_box(words::copies(3)); }");
    scratch
}

fn command(scratch: &Scratch, line: &str) -> Command {
    let mut command = scratch.command(build::command().with_file_name("cargo-stackspy"));
    command.arg("stackspy").args(line.split(' ')).env_remove("CARGO_TARGET_DIR");
    command
}

fn cargo(scratch: &Scratch, line: &str) -> Outcome {
    support::run(&mut command(scratch, line))
}

#[test]
fn each_test_has_its_own_exact_figures_in_every_run() {
    let scratch = workspace();
    for build in ["", " --release"] {
        let printed = cargo(&scratch, &format!("test -o base{build}")).succeeded().stdout;
        assert_has(&printed, "stackspy: 7 tests by allocations");
        assert_has(&printed, "words/src/lib.rs - copies (line 2) ... ok");
        assert_eq!(scratch.totals("base/words.nothing.live.json"), [0; 4], "{build}");
        assert!(scratch.totals("base/app.whole.runs_the_program.live.json")[0] > 5000);
        assert_eq!(scratch.totals("base/app.own_main.live.json"), [4, 48, 48, 0], "{build}");
        if build.is_empty() {
            assert_eq!(scratch.totals("base/words.ten.live.json"), [11, 160, 160, 0]);
            assert_eq!(scratch.totals("base/words.leaves_one.live.json"), [1, 100, 100, 100]);
        }
        for _ in 0..2 {
            cargo(&scratch, &format!("test --tests -o again{build}")).succeeded();
            let gate =
                scratch.run("diff base again --fail-over 0% --metric allocations").succeeded();
            assert_has(&gate.stdout, "0 of 7 tests changed");
        }
    }
    assert!(!scratch.path("target/debug").exists() && !scratch.path("target/release").exists());
}

#[test]
fn the_gate_fails_on_the_test_that_grew_and_names_the_call() {
    let scratch = workspace();
    scratch.write("new/notes.txt", "");
    for folder in ["base", "new"] {
        cargo(&scratch, &format!("test -p words --lib -o {folder}")).succeeded();
    }
    let renamed = LIBRARY.replace("fn nothing", "fn nothing_at_all");
    scratch.write("words/src/lib.rs", &renamed);
    cargo(&scratch, "test -p words --lib -o new").succeeded();
    let listed = scratch.run("diff base new --fail-over 5% --metric bytes").succeeded().stdout;
    ["1 new, 1 gone", "New:\n  words::nothing_at_all,", "Gone:\n  words::nothing,"]
        .iter()
        .for_each(|it| assert_has(&listed, it));

    scratch.write(
        "words/src/lib.rs",
        &renamed.replace("// grows", "if count == 10 { drop(count.to_string()); }"),
    );
    cargo(&scratch, "test -p words --lib -o new").succeeded();
    let gate = scratch.run("diff base new --fail-over 5% --metric allocations");
    assert_eq!(gate.status.code(), Some(1));
    assert_has(
        &gate.stdout,
        "words::ten\n  allocations 11 → 12 (+9.1%)\n    +1 to_string in words::copies  words/src/lib.rs:7",
    );
    assert!(scratch.path("new/notes.txt").exists());

    cargo(&scratch, "test -p words --lib --release -o release").succeeded();
    std::fs::create_dir(scratch.path("empty")).unwrap();
    for (line, cause) in [("base release", "release build"), ("base empty", "no profile in common")]
    {
        let refused = scratch.run(&format!("diff {line} --fail-over 5%"));
        assert_eq!(refused.status.code(), Some(2));
        assert_has(&refused.stderr, cause);
    }
}

#[test]
fn a_failing_test_fails_the_command_and_filters_work() {
    let scratch = workspace();
    let failed = cargo(&scratch, "test -p words --lib -- --include-ignored --skip threads");
    assert_eq!(failed.status.code(), Some(101));
    ["test fails ... FAILED", "on purpose", "4 passed; 1 failed", "4 tests by"]
        .iter()
        .for_each(|it| assert_has(&failed.stdout, it));
    assert_has(
        &cargo(&scratch, "test -p words --lib ten").succeeded().stdout,
        "1 passed; 0 failed",
    );
    scratch.write("words/src/lib.rs", "broken");
    assert_eq!(cargo(&scratch, "test -o new").status.code(), Some(101));
    assert!(!scratch.path("new").exists());
}

#[test]
fn a_program_gets_lines_and_its_status_behind_the_users_runner() {
    let scratch = workspace();
    scratch.write("runner.sh", "echo \"through $1\"; shift; \"$@\"");
    let runner = format!("runner = ['sh', '{}', 'a runner']", scratch.path("runner.sh").display());
    scratch.write(".cargo/config.toml", &format!("[target.'cfg(unix)']\n{runner}"));
    let outcome = cargo(&scratch, "run --alloc --release --limit 1 -- --cpu b");
    assert_eq!(
        (outcome.status.code(), &*outcome.stdout),
        (Some(3), "through a runner\n"),
        "{}",
        outcome.stderr
    );
    ["stackspy: app, all threads", "words/src/lib.rs:"]
        .iter()
        .for_each(|it| assert_has(&outcome.stderr, it));
    assert_lacks(&outcome.stderr, "Processes");
    let tested = cargo(&scratch, "test -p words --lib ten -- --nocapture").succeeded();
    assert_has(&tested.stdout, "test ten ... ok\nthrough a runner");
}
