//! Time and labels, in the files of version 2, which must always load.

mod support;

use support::{Scratch, printed, run};

const LIVE: &str = "../version-2/live.json";
const WALL: &str = "../version-2/wall.json";

fn contents(fixture: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/version-1/{fixture}", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

#[test]
fn each_version_2_file_is_saved_again_whole() {
    let scratch = Scratch::new();
    for fixture in [LIVE, WALL] {
        printed(&["show", fixture, "-o", &scratch.path("copy.json")]);
        let copy = std::fs::read_to_string(scratch.path("copy.json")).unwrap();
        let upgraded = contents(fixture).replace(r#""version":2"#, r#""version":3"#);
        assert!(copy == upgraded, "{fixture} has changed");
    }
}

#[test]
fn each_view_of_a_service_prints() {
    for (name, fixture, option) in [
        ("growth", LIVE, "--view=growth"),
        ("timeline", LIVE, "--view=timeline"),
        ("blocked", WALL, "--view=blocked"),
        ("by_label", WALL, "--by-label=route"),
        ("one_label", WALL, "--label=route=/checkout"),
    ] {
        insta::assert_snapshot!(name, printed(&["show", fixture, option, "--limit=3"]));
    }
}

#[test]
fn a_range_leaves_out_what_happened_at_other_times() {
    let has_export =
        |range: &[&str]| printed(&[&["show", LIVE], range].concat()).contains("export");
    assert!(has_export(&["--from=1500ms"]) && !has_export(&["--to", "1.5s"]));
    for (arguments, cause) in [
        (&["show", LIVE, "--from=1h"][..], "the range lies outside"),
        (&["show", LIVE, "--from=2s", "--to=1s"], "--from must be earlier than --to"),
        (&["show", LIVE, "--from=2"], "a time with its unit"),
        (&["show", "live.json", "--from=1s"], "it has no time axis"),
    ] {
        let (status, text) = run(arguments);
        assert!(status == 2 && text.contains(cause), "{text}");
    }
}

#[test]
fn a_label_has_one_peak_in_a_range_whether_it_is_chosen_or_split_by() {
    let table = |options: &[&str], title: &str| {
        let text =
            printed(&[&["show", LIVE, "--to=1500ms", "--metric=peak_bytes"], options].concat());
        let line = text.lines().find(|line| line.starts_with(title)).expect(&text);
        line.rsplit_once(": ").unwrap().1.to_owned()
    };
    for route in ["/users", "/login", "/search"] {
        let chosen = table(&[&format!("--label=route={route}")], "Bytes at the peak in");
        assert_eq!(
            chosen,
            table(&["--by-label=route"], &format!("Bytes at the peak in route={route}"))
        );
    }
}

#[test]
fn a_diff_of_live_heaps_leads_with_what_is_alive_and_gates_on_it_unless_another_metric_is_asked_for()
 {
    let scratch = Scratch::new();
    let [early, late] = ["early.json", "late.json"].map(|name| scratch.path(name));
    // The second profile has allocated less, and more is alive at its end.
    printed(&["show", LIVE, "--to=1500ms", "-o", &early]);
    printed(&["show", LIVE, "--from=3700ms", "-o", &late]);
    let (status, text) = run(&["diff", &early, &late, "--fail-over=0"]);
    let first_site = text.lines().find(|line| line.starts_with("    in ")).unwrap();
    assert!(status == 1 && first_site.contains("routes::log_in"), "{text}");
    printed(&["diff", &early, &late, "--fail-over=0", "--metric=bytes"]);
}

#[test]
fn a_damaged_time_axis_or_label_is_refused() {
    let scratch = Scratch::new();
    for (part, damaged, cause) in [
        (r#""history":[["#, r#""history":[[999"#, "there is no step 999"),
        (r#""labels":1"#, r#""labels":999"#, "there is no set of labels 999"),
        (r#""start_ns":0"#, r#""start_ns":999999999999"#, "its steps are out of order"),
    ] {
        let path = scratch.file("damaged.json", contents(LIVE).replacen(part, damaged, 1));
        let (status, text) = run(&["show", &path]);
        assert!(status == 2 && text.contains(cause), "{text}");
    }
}
