//! `STACKSPY=cpu` and `wall`.

use stackspy::CpuSampler;

use crate::support::{self, assert_has, assert_lacks, in_child};
use crate::{MS, first, second, this_thread};

fn work() {
    first(100 * MS);
    let _scope = CpuSampler::open("hot loop");
    second(100 * MS);
}

#[test]
fn open_is_inert_without_the_variable() {
    let Some(outcome) = in_child(&[], || assert!(!CpuSampler::open("idle").is_enabled())) else {
        return;
    };
    assert_eq!(outcome.succeeded().stderr, "");
}

#[test]
fn the_variable_samples_the_process_and_scopes_report_their_own_part() {
    let variables =
        [("STACKSPY", "cpu"), ("STACKSPY_VIEW", "CallTree"), ("STACKSPY_BY_THREAD", "1")];
    let Some(outcome) = in_child(&variables, work) else { return };
    let printed = outcome.succeeded().stderr;
    let (scope, process) = printed.split_once("stackspy: sampling, all threads").unwrap();
    assert_has(scope, "stackspy: hot loop, this thread only");
    assert_has(scope, "second");
    assert_lacks(scope, "first");
    assert_has(process, "first");
    assert_has(process, "Time in environment::th");
}

#[test]
fn a_folded_file_holds_nanoseconds() {
    if support::is_child() {
        return work();
    }
    let folder = tempfile::tempdir().unwrap();
    let mut test = support::this_test();
    test.current_dir(&folder).envs([("STACKSPY", "wall"), ("STACKSPY_OUTPUT", "%k.folded")]);
    support::run(test.env("STACKSPY_PERIOD", "2ms")).succeeded();
    let folded = std::fs::read_to_string(folder.path().join("wall.folded")).unwrap();
    let of_first = folded.lines().filter(|line| line.contains(";sampling::first;"));
    let nanoseconds: u64 =
        of_first.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    assert!(nanoseconds > 20_000_000, "{folded}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_variable_keeps_a_sampler_to_timers_unless_its_code_says_otherwise() {
    in_child(&[("STACKSPY_PERF_EVENTS", "0")], || {
        let heading = |builder: stackspy::CpuSamplerBuilder| {
            builder.start().unwrap().close().width(500).to_string()
        };
        assert_has(&heading(this_thread()), "CPU timers gave");
        assert_lacks(&heading(this_thread()), "not used because");
        let by_code = heading(this_thread().perf_events(true));
        assert_eq!(by_code.contains("perf events gave"), support::time::has_perf_events());
    })
    .map(support::Outcome::succeeded);
}
