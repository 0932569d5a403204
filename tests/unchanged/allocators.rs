//! Allocators that are linked in are seen, or else there is no report of the heap.

use crate::Scratch;
use crate::support::{self, Outcome, assert_has, assert_lacks, build};

const FAT_LTO: [&str; 2] = ["-O", "-Clto=fat"];

fn profile(scratch: &Scratch, flags: &[&str], argument: &str) -> Outcome {
    let _ = std::fs::remove_file(scratch.path("p.json"));
    let program = build::rust("allocators", flags);
    support::run(scratch.stackspy("run -o p.json --").arg(&program.path).arg(argument)).succeeded()
}

#[track_caller]
fn assert_unseen(scratch: &Scratch, outcome: &Outcome, cause: &str) {
    assert_has(&outcome.stderr, cause);
    assert!(!scratch.path("p.json").exists(), "{}", outcome.stderr);
}

/// The totals under `stackspy run` and with the allocator line, for a plain build and one with fat LTO.
fn totals(scratch: &Scratch, flags: &[&str]) -> [[[u64; 4]; 2]; 2] {
    [&[][..], &FAT_LTO].map(|build| {
        profile(scratch, &[flags, build].concat(), "work");
        let with_line = build::rust(
            "allocators",
            &[flags, &build[..build.len() / 2], &["--cfg=line"]].concat(),
        );
        let mut command = scratch.command(&with_line.path);
        command.arg("work").env("STACKSPY", "live").env("STACKSPY_OUTPUT", "line.json");
        support::run(&mut command).succeeded();
        ["p.json", "line.json"].map(|file| scratch.totals(file))
    })
}

fn check_allocator(name: &str, version: &str, cfg: &str) {
    let (scratch, linked) = (Scratch::new(), build::dependency(name, version, &[]));
    let flags = [&linked[0], &linked[1], cfg];
    for [from_outside, with_line] in totals(&scratch, &flags) {
        assert_eq!(from_outside, with_line);
    }
    let stripped = profile(&scratch, &[&flags[..], &["-Cstrip=symbols"]].concat(), "work");
    assert_unseen(&scratch, &stripped, "linked in, and is stripped");
}

#[test]
fn mimalloc_has_the_totals_of_the_allocator_line() {
    check_allocator("mimalloc", "0.1.52", "--cfg=mimalloc");
}

#[test]
fn jemalloc_has_the_totals_of_the_allocator_line() {
    check_allocator("tikv-jemallocator", "0.8.0", "--cfg=jemalloc");
}

#[test]
fn a_mimalloc_that_is_told_words_is_right_to_a_word_and_an_unknown_function_is_refused() {
    let (scratch, linked) = (Scratch::new(), build::dependency("mimalloc", "3.7.3", &[]));
    let flags = [&linked[0], &linked[1], "--cfg=mimalloc"];
    for [from_outside, with_line] in totals(&scratch, &flags) {
        assert_eq!(from_outside[0], with_line[0]);
        // Only the few texts of the runtime have sizes that are no multiple of a word.
        assert!(
            from_outside[1].checked_sub(with_line[1]).is_some_and(|more| more < 40),
            "{from_outside:?}"
        );
    }
    assert_has(&scratch.run("show p.json").stdout, "rounded up to a multiple of 8");
    let unknown = profile(&scratch, &[&flags[..], &["--cfg=unknown"]].concat(), "unknown");
    assert_unseen(&scratch, &unknown, "mi_strdup, which stackspy does not know");
}

#[test]
fn an_allocator_that_is_written_in_rust_is_told_from_the_systems() {
    let scratch = Scratch::new();
    for build in [&[][..], &FAT_LTO, &["-O", "-Cstrip=symbols"]] {
        let own = profile(&scratch, &[build, &["--cfg=arena"]].concat(), "thread");
        assert_unseen(&scratch, &own, "may have an allocator of its own");
        assert_lacks(&profile(&scratch, build, "thread").stderr, "cannot");
        assert!(scratch.totals("p.json")[0] > 1000);
    }
}

#[test]
fn a_program_that_cannot_be_entered_runs_as_it_is_and_its_launcher_gets_no_report() {
    let scratch = Scratch::new();
    for (flags, cause) in [
        ("-static", "linked statically"),
        ("-DOWN_MALLOC", "a malloc of its own"),
        ("-fsanitize=address", "it has a sanitizer"),
    ] {
        scratch.habits("habits", &[flags]);
        assert_unseen(
            &scratch,
            &scratch.run("run -o p.json -- ./habits computes").succeeded(),
            cause,
        );
        assert_unseen(
            &scratch,
            &scratch.run("run -o p.json -- env ./habits computes").succeeded(),
            "cannot",
        );
        assert_unseen(
            &scratch,
            &scratch.run("run -o p.json -- env ./habits nothing").succeeded(),
            "cannot",
        );
    }
    scratch.habits("habits", &[]);
    assert_unseen(
        &scratch,
        &scratch.run("run -o p.json -- env -i ./habits allocates").succeeded(),
        "cannot",
    );
}

#[test]
fn a_setuid_program_is_named_as_one() {
    let scratch = Scratch::with_habits();
    if std::os::unix::fs::chown(scratch.path("habits"), Some(65534), None).is_err() {
        return assert!(std::env::var_os("TEST_NEEDS_ROOT").is_none(), "this test needs root");
    }
    support::run(scratch.command("chmod").args(["u+s", "habits"])).succeeded();
    assert_unseen(
        &scratch,
        &scratch.run("run -o p.json -- ./habits allocates").succeeded(),
        "it is setuid",
    );
}
