//! The command as users run it, on the files of version 1, which must always load.

mod support;

use std::path::Path;
use std::process::Stdio;

use support::{Scratch, printed, run, stackspy};

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn fixture(name: &str) -> String {
    read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1").join(name))
}

#[test]
fn each_kind_of_version_1_file_prints_and_is_saved_again_whole() {
    let scratch = Scratch::new();
    for kind in ["alloc", "live", "cpu", "wall", "trace"] {
        let (name, copy) = (format!("{kind}.json"), scratch.path("copy.json"));
        insta::assert_snapshot!(kind, printed(&["show", &name, "--limit", "3"]));
        printed(&["show", &name, "-o", &copy]);
        let upgraded = fixture(&name)
            .replace(r#""version":1"#, r#""version":3"#)
            .replace(r#""name_size":"#, r#""by_label":null,"name_size":"#);
        assert!(std::fs::read_to_string(copy).unwrap() == upgraded, "{name} has changed");
    }
}

#[test]
fn views_context_size_and_exclusions_are_chosen_afterwards() {
    insta::assert_snapshot!(
        "contexts",
        printed(&["show", "alloc.json", "--view=contexts", "--context-size=2", "--limit=2"])
    );
    insta::assert_snapshot!(
        "tiers",
        printed(&["show", "cpu.json", "--view", "CallTree,guest,tiers", "--limit=4"])
    );
    let native = |more: &[&str]| {
        printed(&[&["show", "alloc.json", "--view=native,contexts"], more].concat())
    };
    assert!(native(&[]).contains("interpreter::") && !native(&[]).contains("raw_vec"));
    assert!(native(&["--exclude=none"]).contains("raw_vec"));
    assert!(!native(&["--exclude", "language::mini::interpreter"]).contains("interpreter::"));
}

#[test]
fn folded_files_merge_however_they_were_saved() {
    let scratch = Scratch::new();
    let clean = scratch.file("a.folded", "main;parse 3\nmain;f (a.py:1) 2\n");
    let saved = scratch.file(
        "b.txt",
        "\u{feff}# from another tool\r\n\r\nmain;parse\t3.0  \r\n main; f (a.py:1) 2",
    );
    printed(&["show", &clean, &saved, "-o", &scratch.path("sum.folded")]);
    assert_eq!(
        std::fs::read_to_string(scratch.path("sum.folded")).unwrap(),
        "main;f (a.py:1) 4\nmain;parse 6\n"
    );
}

#[test]
fn diff_shows_changes_by_function_and_gates_on_the_total() {
    let scratch = Scratch::new();
    let old = scratch.file("old.folded", "main;parse 60\nmain;print 30\nmain;same 10");
    let new = scratch.file("new.folded", "main;parse 75\nmain;print 20\nmain;same 10");
    insta::assert_snapshot!(printed(&["diff", &old, &new, "--fail-over", "5%"]));
    let (status, text) = run(&["diff", &old, &new, "--fail-over", "4.9 %"]);
    assert!(
        status == 1
            && text
                .ends_with("samples grew by 5, from 100 to 105 (+5.0%), and the limit is 4.9%\n"),
        "{text}"
    );
    printed(&["diff", &new, &old, "--fail-over", "0"]);
    assert!(printed(&["diff", "live.json", "live.json"]).contains("Instances: "));
}

#[test]
fn runs_of_any_length_are_compared_by_the_iteration() {
    let scratch = Scratch::new();
    let save = |name: &str, stacks: &str, iterations: &str| {
        let saved = scratch.path(name);
        printed(&[
            "show",
            &scratch.file("stacks", stacks),
            "--iterations",
            iterations,
            "-o",
            &saved,
        ]);
        saved
    };
    let (short, long) = (save("short.json", "f 25", "10"), save("long.json", "f 2500", "1000"));
    assert!(printed(&["show", &short]).contains("1 function, 2.5 per iteration"));
    assert!(printed(&["diff", &short, &long, "--fail-over", "0"]).contains("2.5 → 2.5"));
    assert!(printed(&["show", &short, &long]).contains("1,010 iterations, with 2.5 in each"));
    assert_eq!(run(&["diff", &short, &save("worse.json", "f 3", "1"), "--fail-over", "5%"]).0, 1);
    assert!(run(&["diff", &short, &scratch.path("stacks")]).1.contains("only one is divided"));
}

#[test]
fn without_exclusions_a_time_report_shows_the_library() {
    let report = |more: &[&str]| printed(&[&["show", "cpu.json", "--limit=all"], more].concat());
    assert!(
        !report(&[]).contains("core/src/") && report(&["--exclude=none"]).contains("core/src/")
    );
}

#[test]
fn bad_input_gets_a_message_with_the_file_and_the_cause() {
    let (scratch, saved) = (Scratch::new(), fixture("alloc.json"));
    let huge = scratch.path("huge.json");
    std::fs::File::create(&huge).unwrap().set_len(3 << 30).unwrap();
    for (path, cause) in [
        (scratch.file("cut.json", &saved[..saved.len() / 2]), "it is cut short"),
        (
            scratch.file("other.json", r#"{"name": "package", "version": "1.0"}"#),
            "no stackspy profile",
        ),
        (
            scratch.file("newer.json", saved.replace("\"version\":1", "\"version\":4")),
            "it has version 4",
        ),
        (
            scratch.file("frames.json", saved.replace("{\"frames\":[", "{\"frames\":[99999,")),
            "there is no frame 99999",
        ),
        (scratch.file("prose.txt", "a;b 1\nhello there"), "line 2 is no folded stack"),
        (scratch.file("binary.pb.gz", [0x1f, 0x8b, 8, 0]), "it is cut short"),
        (
            scratch.file("picture.png", b"\x89PNG\r\n\x1a\n\0\0\0"),
            "neither text nor a whole pprof file",
        ),
        (scratch.file("empty.folded", ""), "it is empty"),
        (scratch.file("deep.folded", "f;".repeat(70_000) + " 1"), "limit of 65536"),
        (huge, "limit of 2 GiB"),
        (scratch.path("missing.json"), "os error 2"),
    ] {
        let (status, text) = run(&["show", &path]);
        assert!(status == 2 && text.contains(&path) && text.contains(cause), "{text}");
    }
    assert!(
        run(&["show", "cpu.json", "alloc.json"])
            .1
            .contains("cannot merge alloc.json: its kind is alloc")
    );
    assert!(
        run(&["show", "cpu.json", "-o", &scratch.path("a.lcov")])
            .1
            .contains("cannot hold a profile of kind cpu")
    );
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn the_deepest_stack_allowed_goes_to_every_format() {
    let scratch = Scratch::new();
    let deep = scratch.file("deep.folded", "f;".repeat(65_536) + " 1");
    let written = |name: &str| {
        printed(&[
            "show",
            &deep,
            "--view=calltree",
            "-o",
            &scratch.path(name),
            "-o",
            &scratch.path("a.txt"),
        ]);
        scratch.path(name)
    };
    for name in ["a.json", "a.folded", "a.pb.gz"] {
        let back = scratch.path("back.folded");
        printed(&["show", &written(name), "-o", &back]);
        assert!(read(back) == vec!["f"; 65_536].join(";") + " 1\n", "{name} has lost frames");
    }
    let text = read(written("a.txt"));
    assert!(text.lines().any(|line| line.contains("f ") && line.contains("100.0%")), "{text}");
    // The page lists a stack as the frames that it shares with the one before, and those it adds.
    assert!(read(written("a.html")).contains(r#""stacks":[0,65536,"#));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output =
        stackspy(&["show", "cpu.json"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}
