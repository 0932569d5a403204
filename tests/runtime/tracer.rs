//! Exact counts, against formulas, and coverage.

use stackspy::probe::Engine;
use stackspy::{CpuTracer, Payload, SourceFilter, Tag};

use crate::mini::{Machine, Program};
use crate::support::{self, assert_has};
use crate::{FIB, machine_in, options};

fn collecting(filter: SourceFilter) -> (Engine, CpuTracer) {
    let engine = Engine::new();
    let tracer = CpuTracer::find(&engine);
    tracer.set_filter(filter).unwrap();
    tracer.set_collecting(true);
    (engine, tracer)
}

fn counts(payload: &Payload) -> (&str, [u64; 3]) {
    (payload.root_name(), [payload.count(), payload.count_interpreted(), payload.count_compiled()])
}

#[test]
fn fib_25_makes_242_785_calls_in_either_tier() {
    for (tier, expected) in [(0, [242_785, 242_785, 0]), (1, [242_785, 1, 242_784])] {
        let (engine, tracer) = collecting(SourceFilter::new());
        machine_in(&engine, &format!("{FIB}fib(25);"), tier).run().unwrap();
        assert_has(&tracer.to_string(), "242,785");
        let payloads = tracer.close();
        let found: Vec<_> = payloads.iter().map(counts).collect();
        assert_eq!(found, [("fib", expected), ("main", [1, 1, 0]), ("unused", [0; 3])]);
        assert!(CpuTracer::find(&engine).payloads().is_empty() && !engine.probes()[0].is_active());
    }
}

#[test]
fn expressions_are_counted_alike_in_both_tiers() {
    let [interpreted, compiled] = [0, 1].map(|tier| {
        let (engine, tracer) =
            collecting(SourceFilter::new().tag(Tag::EXPRESSION).tag(Tag::STATEMENT));
        machine_in(&engine, &format!("{FIB}fib(10);"), tier).run().unwrap();
        tracer.payloads().iter().map(|p| (p.section().cloned(), p.count())).collect::<Vec<_>>()
    });
    assert_eq!((interpreted[0].1, &interpreted), (177, &compiled));
}

#[test]
fn counts_are_exact_across_threads_that_come_and_go() {
    let (engine, tracer) = collecting(SourceFilter::new().root("fib"));
    let program = Program::load("t.mini", &format!("{FIB}fib(15);"), options(&engine, 1)).unwrap();
    for _ in 0..5 {
        std::thread::scope(|threads| {
            (0..4).for_each(|_| drop(threads.spawn(|| drop(Machine::new(&program).run()))))
        });
    }
    assert_eq!(tracer.payloads().iter().map(Payload::count).collect::<Vec<_>>(), [20 * 1973]);
}

#[test]
fn pausing_keeps_counts_clearing_zeroes_them_and_the_filter_is_fixed_while_collecting() {
    let (engine, tracer) = collecting(SourceFilter::new().root("main"));
    let mut machine = machine_in(&engine, "1;", 0);
    let mut count_after_run = || machine.run().map(|_| tracer.payloads()[0].count()).unwrap();
    assert_eq!([count_after_run(), count_after_run()], [1, 2]);
    assert!(tracer.set_filter(SourceFilter::new()).is_err());
    assert_eq!(tracer.filter(), SourceFilter::new().root("main"));
    tracer.clear_data();
    assert_eq!(count_after_run(), 1);
    tracer.set_collecting(false);
    assert_eq!((count_after_run(), tracer.is_collecting()), (1, false));
}

#[test]
fn coverage_has_the_lines_that_never_ran() {
    let (engine, tracer) = collecting(SourceFilter::new().tag(Tag::ROOT).tag(Tag::STATEMENT));
    let source = format!("{FIB}fib(10);");
    machine_in(&engine, &source, 1).run().unwrap();
    let coverage = tracer.coverage();
    let [file] = coverage.sources() else { panic!("{coverage}") };
    assert_eq!(file.lines().collect::<Vec<_>>(), [(2, 177), (3, 89), (5, 88), (8, 0), (10, 1)]);
    assert_has(&file.listing(&source), "#####     8 |     throw 1;\n");
    assert_has(&coverage.to_string(), "test.mini  80.0%    4   5      66.7%    2   3");
    assert_has(&coverage.to_lcov(), "FNDA:0,unused:7\n");
    assert_has(&coverage.to_lcov(), "DA:7,0\nDA:8,0\nDA:10,1\nLF:7\nLH:5\nend_of_record\n");
    // genhtml 2 refuses a function on a line without a count.
    for (_, line, _) in file.functions() {
        assert_has(&coverage.to_lcov(), &format!("\nDA:{line},"));
    }
}

#[test]
fn the_variables_report_on_the_process_wide_engine() {
    let variables = [("STACKSPY", "trace, compile"), ("STACKSPY_FILTER_ROOT", "!main")];
    let outcome = support::in_child(&variables, || {
        machine_in(Engine::global(), &format!("{FIB}fib(10);"), 1).run().unwrap();
        for _ in 0..23 {
            stackspy::probe!("in Rust");
        }
    });
    let Some(outcome) = outcome else { return };
    let printed = outcome.succeeded().stderr;
    for part in [
        "200 executions",
        "in Rust",
        "tests/runtime/tracer.rs",
        "2 compilations in",
        "finished     tier 1  fib",
    ] {
        assert_has(&printed, part);
    }
}

#[test]
fn a_built_tracer_has_the_counts_of_its_own_stretch() {
    let engine = Engine::new();
    let mut machine = machine_in(&engine, "fn f() { return 1; } f();", 0);
    let count_of_f = |payloads: Vec<stackspy::Payload>| {
        payloads.iter().find(|payload| payload.root_name() == "f").unwrap().count()
    };
    let builder = CpuTracer::builder().engine(&engine);
    let outer = builder.clone().start().unwrap();
    machine.run().unwrap();
    let inner = builder.clone().start().unwrap();
    assert!(builder.filter(SourceFilter::new().tag(Tag::STATEMENT)).start().is_err());
    machine.run().unwrap();
    assert_eq!(count_of_f(inner.close()), 1);
    machine.run().unwrap();
    assert_eq!(count_of_f(outer.close()), 3);
    assert!(!engine.is_observed());
}

#[test]
fn an_opened_tracer_obeys_the_environment() {
    let variables = [("STACKSPY", "trace"), ("STACKSPY_SCOPE", "wanted")];
    let Some(outcome) = support::in_child(&variables, || {
        for (name, times) in [("other", 3), ("wanted", 5)] {
            let tracer = CpuTracer::open(name);
            assert_eq!(tracer.is_enabled(), name == "wanted");
            for _ in 0..times {
                stackspy::probe!("step");
            }
        }
    }) else {
        return;
    };
    let report = outcome.succeeded().stderr;
    support::assert_has(&report, "Executions in wanted: 1 place, 5 in all");
    support::assert_lacks(&report, "other");
}
