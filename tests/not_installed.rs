//! Without the allocator line, the user gets that line and never zeros.

pub mod support;

use stackspy::{AllocSpy, Budget};
use support::assert_has;

const LINE: &str = "#[global_allocator] static ALLOC: stackspy::Allocator";

#[test]
fn start_and_try_check_return_the_missing_line() {
    assert_has(&AllocSpy::builder().start().unwrap_err().to_string(), LINE);
    assert_has(&Budget::new().try_check(|| ()).unwrap_err().to_string(), LINE);
}

#[test]
#[should_panic(expected = "#[global_allocator] static ALLOC")]
fn measure_panics_with_the_missing_line() {
    stackspy::measure(|| ());
}

#[test]
fn the_environment_gets_one_message_and_no_report() {
    let open = || assert!(!AllocSpy::open("parse").is_enabled());
    let Some(outcome) = support::in_child(&[("STACKSPY", "alloc")], open) else { return };
    assert_eq!(outcome.stderr.lines().count(), 1);
    assert_has(&outcome.succeeded().stderr, LINE);
}
