//! One report tells the processes apart.

use crate::Scratch;
use crate::support::{assert_has, assert_lacks};

#[test]
fn many_short_processes_share_a_row_and_all_count() {
    let scratch = Scratch::with_habits();
    let script = "for round in $(seq 60); do ./habits allocates; done; echo | sort";
    scratch.run_script("-o p.json", script).succeeded();
    let printed = scratch.run("show p.json --limit all").succeeded().stdout;
    let table =
        printed.split("\n\n").find(|part| part.starts_with("Processes in sh")).expect(&printed);
    assert!(table.lines().count() <= 12, "{table}");
    ["\nhabits × ", "\nsort ("].iter().for_each(|row| assert_has(table, row));
    scratch.run("show p.json --label program=habits -o habits.json").succeeded();
    let [allocations, bytes, peak, alive] = scratch.totals("habits.json");
    assert_eq!([allocations, bytes, alive], [60 * 4, 60 * 7200, 60 * 1000]);
    // The peaks of those that share a row are not added up.
    assert!(peak <= 7 * 6000, "{peak}");
}

#[test]
fn a_program_that_is_deleted_or_rebuilt_keeps_its_names() {
    let scratch = Scratch::new();
    scratch.habits("first", &["-Wl,--build-id=none", "-Dkeeps=keeps_in_first"]);
    scratch.habits("second", &["-Wl,--build-id=none", "-Dkeeps=keeps_in_the_second_build"]);
    let script = "for build in first second; do mv $build it; ./it allocates; rm it; done";
    let printed = scratch.run_script("--limit all", script).succeeded().stderr;
    ["keeps_in_first", "keeps_in_the_second_build"]
        .iter()
        .for_each(|name| assert_has(&printed, name));
}

#[test]
fn a_child_that_cannot_be_entered_is_named() {
    let scratch = Scratch::new();
    scratch.habits("habits", &["-static"]);
    let printed =
        scratch.run_script("--cpu", "./habits computes; ./habits computes; :").succeeded().stderr;
    assert_has(&printed, "cannot profile habits: it is linked statically");
    assert_lacks(&printed, "cannot profile sh");
}
