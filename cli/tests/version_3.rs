//! Scans of the heap and waits of futures, in files of version 3, which must always load.

mod support;

use support::{Scratch, printed, run};

const HOLDERS: &str = "../version-3/holders.json";
const CONTENTS: &str = include_str!("version-3/holders.json");
const ASYNC: &str = "../version-3/async.json";
const ASYNC_CONTENTS: &str = include_str!("version-3/async.json");

#[test]
fn a_scanned_heap_is_saved_again_whole() {
    let scratch = Scratch::new();
    printed(&["show", HOLDERS, "-o", &scratch.path("copy.json")]);
    assert!(std::fs::read_to_string(scratch.path("copy.json")).unwrap() == CONTENTS);
}

#[test]
fn each_view_of_a_heap_prints() {
    for view in ["holders", "lost", "capacity", "types", "lifetimes", "resident"] {
        insta::assert_snapshot!(view, printed(&["show", HOLDERS, "--view", view, "--limit=3"]));
    }
}

#[test]
fn a_gate_judges_the_bytes_that_are_lost() {
    let scratch = Scratch::new();
    let before = scratch.file("before.json", CONTENTS.replace(r#""cycle""#, r#""tasks""#));
    let (status, text) = run(&["diff", &before, HOLDERS, "--fail-over=5%"]);
    assert!(status == 1 && text.contains("Lost: 0 B → 18.4 KiB"), "{text}");
    printed(&["diff", HOLDERS, &before, "--fail-over=5%"]);
}

#[test]
fn folded_stacks_have_the_tree_if_that_is_the_view() {
    let scratch = Scratch::new();
    printed(&["show", HOLDERS, "--view=holders", "-o", &scratch.path("tree.folded")]);
    let text = std::fs::read_to_string(scratch.path("tree.folded")).unwrap();
    let strings =
        |line: &&str| line.starts_with("static main::CACHE;HashMap") && line.contains(";String");
    assert!(text.lines().find(strings).is_some_and(|line| line.ends_with(" 50000")), "{text}");
}

#[test]
fn holders_that_make_no_tree_are_refused() {
    let scratch = Scratch::new();
    let path =
        scratch.file("damaged.json", CONTENTS.replacen(r#""parent":null"#, r#""parent":999"#, 1));
    let (status, text) = run(&["show", &path]);
    assert!(status == 2 && text.contains("make no tree"), "{text}");
}

#[test]
fn a_profile_of_futures_is_saved_again_whole() {
    let scratch = Scratch::new();
    printed(&["show", ASYNC, "-o", &scratch.path("copy.json")]);
    assert!(std::fs::read_to_string(scratch.path("copy.json")).unwrap() == ASYNC_CONTENTS);
}

#[test]
fn each_view_of_futures_prints() {
    insta::assert_snapshot!("futures", printed(&["show", ASYNC, "--limit=3"]));
    let by_route = ["show", ASYNC, "--limit=1", "--by-label=route", "--from=1s", "--view=awaits"];
    insta::assert_snapshot!("awaits_of_a_route_in_a_range", printed(&by_route));
    let timeline = printed(&["show", ASYNC, "--view=timeline", "--limit=1"]);
    assert!(timeline.contains("Mutex::lock in async_routes::post_ledger"), "{timeline}");
}

#[test]
fn polls_and_latencies_without_their_stacks_are_refused() {
    let scratch = Scratch::new();
    for (sound, damaged) in
        [(r#""long":[{"stack":["#, "99999,"), (r#""waits":[{"stack":"#, "99999")]
    {
        let damaged = ASYNC_CONTENTS.replacen(sound, &format!("{sound}{damaged}"), 1);
        let (status, text) = run(&["show", &scratch.file("damaged.json", damaged)]);
        assert!(status == 2 && text.contains("it is damaged"), "{text}");
    }
}
