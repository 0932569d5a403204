//! The pprof files of other tools, and version 3 of the saved form, which holds their columns.

#[path = "support/pprof.rs"]
mod pprof;
mod support;

use pprof::file;
use support::{Scratch, printed, run};

const HEAP: [&str; 4] =
    ["alloc_objects/count", "alloc_space/bytes", "inuse_objects/count", "inuse_space/bytes"];

#[track_caller]
fn assert_ends(arguments: &[&str], status: i32, part: &str) {
    let (found, text) = run(arguments);
    assert!(found == status && text.contains(part), "status {found}: {text}");
}

/// The file is Go's, and the saved one must always load.
#[test]
fn columns_keep_their_names_and_units_through_every_conversion() {
    let (scratch, saved) = (Scratch::new(), "../version-3/block.json");
    let [json, again] = ["a.json", "block.pb.gz"].map(|name| scratch.path(name));
    printed(&["show", saved, "-o", &json, "-o", &again]);
    assert!(std::fs::read(&json).unwrap() == include_bytes!("version-3/block.json"));
    for metric in ["contentions", "delay"] {
        let shown = |path| printed(&["show", path, "--metric", metric, "--limit=3"]);
        insta::assert_snapshot!(metric, shown(saved));
        assert_eq!(
            [shown("../version-3/block.pb.gz"), shown(&again)],
            [shown(saved), shown(saved)]
        );
    }
    assert_ends(&["show", saved, "--metric=bytes"], 2, "but contentions/count, delay/nanoseconds");
}

#[test]
fn a_file_with_only_bytes_in_use_has_its_weights_and_fails_a_gate() {
    let scratch = Scratch::new();
    let [old, new] = [("old", 1 << 20), ("new", 100 << 20)]
        .map(|(name, bytes)| scratch.file(name, file(&HEAP[3..], &[("cache", &[bytes])])));
    printed(&["show", &old, "-o", &scratch.path("a.folded")]);
    assert_eq!(std::fs::read_to_string(scratch.path("a.folded")).unwrap(), "cache 1048576\n");
    assert_ends(&["diff", &old, &new, "--fail-over=5%"], 1, "inuse_space grew by 99.0 MiB");
}

#[test]
fn like_columns_are_converted_and_unlike_ones_are_refused() {
    let scratch = Scratch::new();
    let one =
        |ty: &str, value| scratch.file(&ty.replace('/', "-"), file(&[ty], &[("f", &[value])]));
    let (short, long) = (one("wall/microseconds", 2_000_000), one("wall/milliseconds", 9000));
    assert_ends(&["diff", &short, &long, "--fail-over=5%"], 1, "wall: 2.00 s → 9.00 s (+350.0%)");
    for files in [[&short, &long], [&long, &short]] {
        assert_ends(
            &["show", files[0], files[1]],
            0,
            "11.00 s of wall; the columns are wall/microseconds",
        );
    }
    let (goroutines, cycles) = (one("goroutine/count", 10), one("wall/cycles", 10));
    for other in [&goroutines, &cycles] {
        assert_ends(&["show", &short, other], 2, "those of the others are wall/microseconds");
        assert_ends(&["diff", &short, other], 2, "their columns are wall/microseconds and ");
    }
    assert_ends(&["show", &cycles], 0, "10 of wall (cycles)");
}

#[test]
fn the_default_type_leads_and_no_other_is_made_up() {
    let scratch = Scratch::new();
    let first_table =
        |path: &str| printed(&["show", path]).split("\n\n").nth(1).unwrap().to_owned();
    let samples = [("churn", &[1000, 1 << 30, 0, 0][..]), ("keep", &[1, 4096, 1, 4096])];
    let allocs =
        scratch.file("allocs", file(&[HEAP[0], "*alloc_space/bytes", HEAP[2], HEAP[3]], &samples));
    assert!(first_table(&allocs).starts_with("Bytes in allocs"));
    assert!(
        first_table(&scratch.file("heap", file(&HEAP, &samples)))
            .starts_with("Bytes alive in heap")
    );
    let text = printed(&["show", &allocs]);
    assert!(!text.contains("realloc") && !text.contains("temporary"), "{text}");
    assert_ends(&["show", &allocs, "--metric=peak_bytes"], 2, "peak_bytes has not been measured");
    assert_ends(&["show", &allocs, "--metric=inuse_objects"], 0, "Blocks alive in allocs");

    let types = ["cpu/nanoseconds", "*wall/nanoseconds", "alloc_size/bytes"];
    let several =
        scratch.file("several", file(&types, &[("spin", &[5, 5, 0]), ("wait", &[0, 45, 0])]));
    assert!(first_table(&several).starts_with("wall in several: 2 functions, 50 ns in all"));
}

#[test]
fn negative_values_are_a_difference_that_no_gate_judges() {
    let scratch = Scratch::new();
    let samples = [("churn", &[1000, 1 << 30, -1, -4096][..]), ("keep", &[1, 1024, 1, 1024])];
    let delta = scratch.file("delta", file(&HEAP, &samples));
    insta::assert_snapshot!(printed(&["show", &delta]));
    assert_ends(&["diff", &delta, "--fail-over=5%"], 2, "only changes");
    assert_ends(&["show", &delta, "-o", &scratch.path("a.folded")], 2, "negative values");
}

#[test]
fn one_name_in_two_files_is_two_functions() {
    let scratch = Scratch::new();
    let [old, new] = [("old", [90, 10]), ("new", [10, 90])].map(|(name, [db, web])| {
        scratch
            .file(name, file(&["samples/count"], &[("run@db.py", &[db]), ("run@web.py", &[web])]))
    });
    assert_ends(&["diff", &old, &new], 0, "2 functions changed");
}

#[test]
fn the_formats_of_gperftools_and_jemalloc_are_named() {
    let scratch = Scratch::new();
    let words = [0, 3, 0, 10_000, 0];
    for (contents, advice) in [
        (words.map(u64::to_le_bytes).concat(), "gperftools. `go tool pprof -proto"),
        (words.map(|word| (word as u32).to_le_bytes()).concat(), "gperftools"),
        (b"heap profile:   1: 262144 [   1: 262144] @ heapprofile\n".to_vec(), "gperftools"),
        (b"heap_v2/524288\n  t*: 1: 8 [0: 0]\n".to_vec(), "jemalloc's. `jeprof --collapsed"),
    ] {
        assert_ends(&["show", &scratch.file("profile", contents)], 2, advice);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_would_expand_to_gigabytes_is_refused_within_2_gib() {
    use pprof::{message, number};
    let scratch = Scratch::new();
    let start = |name: &str| file(&["samples/count"], &[(name, &[1])]);
    let inlined = message(4, &[number(1, 2), message(4, &number(1, 1)).repeat(60_000)].concat());
    let sample = message(2, &[number(1, 2), number(2, 1)].concat());
    let location = |id| {
        message(4, &[number(1, id), message(4, &[number(1, 1), number(2, id)].concat())].concat())
    };
    for (contents, cause) in [
        ([start("f"), inlined, sample.repeat(20_000)].concat(), "expand past the limit"),
        (
            [start(&"f".repeat(1 << 20)), (2..5000).flat_map(location).collect()].concat(),
            "expand past the limit",
        ),
        (
            [start("f"), message(6, &vec![b'f'; 17 << 20])].concat(),
            "longer than the limit of 16 MiB",
        ),
        (vec![b'f'; 17 << 20], "line 1 is longer than the limit of 16 MiB"),
    ] {
        let mut shell = std::process::Command::new("sh");
        shell.args([
            "-c",
            "ulimit -v 2097152 && exec \"$0\" show \"$1\"",
            env!("CARGO_BIN_EXE_stackspy"),
        ]);
        let output = shell.arg(scratch.file("large", contents)).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && message.contains(cause), "{message}");
    }
}
