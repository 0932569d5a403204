//! The views that docs/services.md uses find the three faults.
#![cfg(target_os = "linux")]

use std::process::Command;

use stackspy::{Limit, Profile, View};

#[track_caller]
fn assert_in_order(report: &str, parts: &[&str]) {
    let mut rest = report;
    for part in parts {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part} in order:\n{report}")).1;
    }
}

#[test]
fn each_fault_leads_its_view() {
    let folder = tempfile::tempdir().unwrap();
    let mut service = Command::new(env!("CARGO_BIN_EXE_service"));
    service.env_clear().env("STACKSPY", "live,wall").env("STACKSPY_OUTPUT", "%k.json");
    assert!(service.arg("10").current_dir(&folder).status().unwrap().success());
    let load = |name| Profile::load(folder.path().join(name)).unwrap().width(200);

    let growth = load("live.json").view(View::Growth).to_string();
    assert_in_order(&growth, &["routes::log_in", "routes::build_index"]);
    let timeline = load("live.json").view(View::Timeline).to_string();
    assert_in_order(&timeline, &["routes::export", "routes::build_index"]);
    let blocked = load("wall.json").view(View::Blocked).limit(Limit::from(2)).to_string();
    assert_in_order(&blocked, &["lock", "routes::check_out"]);
    assert_in_order(&blocked, &["sleep", "routes::charge_card", "thread::sleep"]);
    let by_route = load("wall.json").by_label("route").to_string();
    assert_in_order(&by_route, &["suspended", "/checkout", "/export"]);
}
