//! Outputs that are written while the program runs, or as it is ended.

use stackspy::{Metric, Profile};

use crate::leaking_service;
use crate::support::running::Running;
use crate::support::{assert_has, assert_lacks, in_child};

/// The live bytes in the service's file; `None` until the file is there. From then on it must be
/// whole.
fn live_bytes(service: &Running, name: &str) -> Option<u64> {
    let path = service.file(name);
    path.exists().then(|| Profile::load(path).unwrap().total(Metric::LiveBytes))
}

#[test]
fn a_timed_file_is_whole_at_any_moment_and_after_sigkill() {
    let mut service = leaking_service(&[
        ("STACKSPY", "live"),
        ("STACKSPY_EVERY", "100ms"),
        ("STACKSPY_OUTPUT", "p.json"),
    ]);
    let mut seen = 0;
    for _ in 0..5 {
        seen = service.wait_for(|| live_bytes(&service, "p.json").filter(|&now| now > seen));
    }
    service.end_with(libc::SIGKILL);
    assert!(live_bytes(&service, "p.json") >= Some(seen));
    assert!(!service.file("p.2.json").exists());
    assert_eq!(service.stderr().matches("wrote").count(), 1, "{}", service.stderr());
}

#[test]
fn each_write_takes_the_next_number_for_all_its_kinds() {
    let mut service = leaking_service(&[
        ("STACKSPY", "live,cpu"),
        ("STACKSPY_SIGNAL", " usr2 "),
        ("STACKSPY_OUTPUT", "%k-%n.json"),
    ]);
    for last in ["cpu-1.json", "cpu-2.json"] {
        service.signal(libc::SIGUSR2);
        service.wait_until(|| service.file(last).exists());
    }
    service.end_with(libc::SIGTERM);
    let heaps = [1, 2, 3].map(|number| live_bytes(&service, &format!("live-{number}.json")));
    assert!(heaps[0].is_some() && heaps[0] < heaps[2] && heaps[1].is_some(), "{heaps:?}");
    assert!(service.file("cpu-3.json").exists() && !service.file("live-4.json").exists());
}

#[test]
fn without_a_file_the_signal_prints_the_report_and_the_program_goes_on() {
    let mut service = leaking_service(&[("STACKSPY", "alloc"), ("STACKSPY_SIGNAL", "SIGHUP")]);
    for reports in 1..=2 {
        service.signal(libc::SIGHUP);
        service.wait_until(|| service.stderr().matches("all threads").count() == reports);
    }
    service.end_with(libc::SIGINT);
    assert_eq!(service.stderr().matches("all threads").count(), 3);
}

#[test]
fn a_file_that_cannot_be_written_is_named_once_and_the_last_report_is_printed() {
    let mut service = leaking_service(&[
        ("STACKSPY", "alloc"),
        ("STACKSPY_EVERY", "100ms"),
        ("STACKSPY_OUTPUT", "/dev/null/p.json"),
    ]);
    service.wait_until(|| service.stderr().contains("/dev/null/p.json"));
    std::thread::sleep(1000 * crate::MS);
    assert_eq!(service.stderr().lines().count(), 1, "{}", service.stderr());
    service.end_with(libc::SIGTERM);
    assert_has(&service.stderr(), "services::leak");
}

#[test]
fn a_bad_value_gets_one_message_and_the_run_goes_on() {
    let variables = [
        ("STACKSPY", "alloc"),
        ("STACKSPY_EVERY", "often"),
        ("STACKSPY_SIGNAL", "KILL"),
        ("STACKSPY_SERVE", "70000"),
    ];
    let Some(outcome) = in_child(&variables, || {}) else { return };
    let printed = outcome.succeeded().stderr;
    for (name, _) in &variables[1..] {
        assert_eq!(printed.matches(name).count(), 1, "{printed}");
    }
    assert_has(&printed, "all threads");
    assert_lacks(&printed, "serving");
}
