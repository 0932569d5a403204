//! What is counted, and how it is named.

use crate::Scratch;
use crate::support::{self, assert_has, assert_lacks, build};

#[test]
fn a_c_programs_blocks_are_counted_exactly_however_it_is_built() {
    let scratch = Scratch::new();
    for flags in [&["-g"][..], &["-no-pie", "-fno-pie"], &["-s"], &["-Wl,--build-id=none"]] {
        scratch.habits("habits", flags);
        scratch.run("run -o p.json -- ./habits allocates").succeeded();
        assert_eq!(scratch.totals("p.json"), [4, 7200, 6000, 1000], "{flags:?}");
    }
}

#[test]
fn the_report_is_of_the_programs_code_and_build() {
    let printed = Scratch::with_habits().run("run -- ./habits allocates").succeeded().stderr;
    assert!(printed.starts_with("stackspy: habits, all threads\n"), "{printed}");
    assert_has(&printed, "in keeps  ");
    assert_has(&printed, "programs/habits.c:");
    ["stackspy_", "libstackspy", "note:"].iter().for_each(|ours| assert_lacks(&printed, ours));
}

#[test]
fn counts_and_the_peak_equal_those_of_valgrinds_dhat() {
    let scratch = Scratch::new();
    scratch.write(
        "store.cpp",
        &format!("{}int main() {{ NAME([] {{}}); }}", include_str!("../programs/store.cpp")),
    );
    support::run(scratch.command("c++").args(["store.cpp", "-o", "store"])).succeeded();
    for line in ["./store", "sort store.cpp"] {
        let mut valgrind = scratch.command("valgrind");
        let told =
            support::run(valgrind.arg("--tool=dhat").args(line.split(' '))).succeeded().stderr;
        let number = |heading: &str, at: usize| {
            let (_, rest) = told.split_once(heading).unwrap();
            rest.split_whitespace().nth(at).unwrap().replace(',', "").parse::<u64>().unwrap()
        };
        scratch.run(&format!("run -o p.json -- {line}")).succeeded();
        let expected = [number("Total:", 3), number("Total:", 0), number("At t-gmax:", 0)];
        assert_eq!(scratch.totals("p.json")[..3], expected, "{line}");
    }
    assert_has(&scratch.run("run -- ./store").stderr, "new (vector<long>)");
}

#[test]
fn a_program_that_links_stackspy_counts_once_and_its_own_scopes_work() {
    let scratch = Scratch::new();
    let totals = ["--cfg=plain", "--cfg=line", "--cfg=tracked"].map(|variant| {
        let program = build::rust("allocators", &[variant, "-O"]);
        let mut run = scratch.stackspy("run -o p.json --");
        // The variable would have the program print a report of its own.
        let outcome =
            support::run(run.arg(&program.path).arg("measure").env("STACKSPY", "live")).succeeded();
        assert_eq!(outcome.stderr.lines().count(), 1, "{}", outcome.stderr);
        scratch.totals("p.json")
    });
    assert_eq!([totals[1], totals[2]], [totals[0]; 2]);
}

#[test]
fn every_instrument_writes_every_format() {
    let scratch = Scratch::with_habits();
    let formats = ["txt", "json", "folded", "pb.gz", "html", "svg"];
    let outputs = formats.map(|format| format!("-o %e.{format}")).join(" ");
    scratch.run(&format!("run --live --cpu --wall {outputs} -- ./habits computes")).succeeded();
    for kind in ["live", "cpu", "wall"] {
        assert!(
            formats.iter().all(|format| scratch.path(&format!("habits.{kind}.{format}")).exists()),
            "{kind}"
        );
    }
    for file in ["habits.cpu.json", "habits.wall.pb.gz", "habits.cpu.folded"] {
        let heaviest = scratch.run(&format!("show --limit 1 {file}")).succeeded().stdout;
        assert_has(&heaviest, "\ncomputes ");
    }
}

#[test]
fn what_would_be_of_no_use_is_refused_before_the_program_starts() {
    let scratch = Scratch::new();
    for (options, cause) in [
        ("-o p.png", "must end in"),
        ("-o absent/p.json", "no such folder"),
        ("--view blocked", "needs a run of `wall`"),
        ("--cpu --metric bytes", "has no bytes"),
        ("--cpu --context-size 2", "no effect"),
        ("--limit 3 -o p.html", "no effect"),
        ("--period 1ms", "no effect"),
        ("--every 1", "expected a time"),
    ] {
        let outcome = scratch.run(&format!("run {options} -- touch ran"));
        assert_eq!(
            (outcome.status.code(), scratch.path("ran").exists()),
            (Some(2), false),
            "{options}"
        );
        assert_has(&outcome.stderr, cause);
    }
    scratch
        .run("run --live --cpu --metric bytes --context-size 2 --view contexts -- true")
        .succeeded();
}

#[test]
fn the_command_needs_no_other_file_and_no_particular_temporary_folder() {
    let scratch = Scratch::with_habits();
    support::run(scratch.command("cp").arg(build::command()).arg("alone")).succeeded();
    std::fs::create_dir(scratch.path("a folder")).unwrap();
    let mut alone = scratch.command(scratch.path("alone"));
    alone
        .args(["run", "-o", "p.json", "./habits", "allocates"])
        .env("TMPDIR", scratch.path("a folder"));
    support::run(&mut alone).succeeded();
    assert_eq!(scratch.totals("p.json")[0], 4);
}
