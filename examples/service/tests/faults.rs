//! The views that docs/services.md, docs/holders.md and docs/async.md use find the faults.
#![cfg(target_os = "linux")]

use std::process::Command;

use stackspy::{Limit, Metric, Profile, View};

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

    let growth = |limit| load("live.json").view(View::Growth).limit(limit).to_string();
    assert_in_order(&growth(Limit::from(1)), &["routes::log_in", "keeps growing"]);
    // How many sites are too thin to tell is chance, and they come before those that have stopped.
    assert_in_order(&growth(Limit::All), &["routes::log_in", "routes::build_index"]);
    let timeline = load("live.json").view(View::Timeline).to_string();
    assert_in_order(&timeline, &["routes::export", "routes::build_index"]);
    let blocked = load("wall.json").view(View::Blocked).limit(Limit::from(2)).to_string();
    assert_in_order(&blocked, &["lock", "routes::check_out"]);
    assert_in_order(&blocked, &["sleep", "routes::charge_card", "thread::sleep"]);
    let by_route = load("wall.json").by_label("route").to_string();
    assert_in_order(&by_route, &["suspended", "/checkout", "/export"]);
}

#[test]
fn the_hoards_lead_their_views() {
    let folder = tempfile::tempdir().unwrap();
    let mut service = Command::new(env!("CARGO_BIN_EXE_service"));
    service.env_clear().env("STACKSPY", "holders").env("STACKSPY_OUTPUT", "p.json");
    assert!(service.args(["8", "--hoarding"]).current_dir(&folder).status().unwrap().success());
    let profile = Profile::load(folder.path().join("p.json")).unwrap().width(200);

    let holders =
        profile.clone().view(View::Holders).metric(Metric::LiveBytes).limit(Limit::All).to_string();
    assert_in_order(
        &holders,
        &["static service::routes::RETRIES", "routes::park_for_retry", "serde", "routes::ingest"],
    );
    let resident = profile.view(View::Resident).to_string();
    assert_in_order(
        &resident,
        &["a few survivors keep", "routes::remember", "Verdict: a few survivors keep pages"],
    );
}

#[test]
fn the_faults_of_async_code_lead_their_views() {
    let folder = tempfile::tempdir().unwrap();
    let mut service = Command::new(env!("CARGO_BIN_EXE_service"));
    service.env_clear().env("STACKSPY", "async").env("STACKSPY_OUTPUT", "p.json");
    assert!(service.args(["6", "--async"]).current_dir(&folder).status().unwrap().success());
    let profile = Profile::load(folder.path().join("p.json")).unwrap().width(200);
    let first_row = |view| profile.clone().view(view).limit(Limit::from(1)).to_string();

    assert_in_order(&first_row(View::Awaits), &["lock: Mutex::lock in", "post_ledger", "slowest"]);
    assert_in_order(&first_row(View::Polls), &["computing in", "hash_password", "route=/register"]);
    assert_in_order(
        &first_row(View::Tasks),
        &["more each second", "watch_prices", "keeps growing"],
    );
}
