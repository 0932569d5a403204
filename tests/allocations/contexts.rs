//! Which frames make a context, and how it is headed.

use std::hint::black_box;
use std::sync::LazyLock;

use stackspy::{AllocReport, AllocSpy, AllocSpyBuilder, Label, Limit, SourceFilter, measure};

use crate::support::{self, assert_has};
use crate::{HAS_DEBUG_INFO, churn, functions};

macro_rules! chain {
    ($($name:ident calls $callee:expr;)*) => {$(
        #[inline(never)]
        pub(super) fn $name() {
            $callee;
            std::hint::black_box(stringify!($name));
        }
    )*};
}

mod app {
    chain! {
        load calls super::library::parse();
        start calls load();
        run calls start();
    }
}

mod library {
    chain! {
        token calls crate::churn(1, 8);
        parse calls token();
    }
}

fn record(builder: AllocSpyBuilder) -> AllocReport {
    let spy = builder.start().unwrap();
    app::run();
    spy.close().unwrap()
}

fn context(builder: AllocSpyBuilder) -> String {
    functions(record(builder).contexts()[0].frames()).join(" ")
}

#[test]
fn a_context_is_five_visible_frames_unless_told_otherwise() {
    assert_eq!(context(AllocSpy::builder()), "churn token parse load start");
    assert_eq!(context(AllocSpy::builder().context_size(2)), "churn token");
}

#[test]
fn excluded_frames_take_no_slot() {
    let builder = AllocSpy::builder().context_size(3).exclude("allocations::contexts::library");
    assert_eq!(context(builder), "churn load start");
    let part_of_a_segment = AllocSpy::builder().context_size(2).exclude("allocations::context");
    assert_eq!(context(part_of_a_segment), "churn token");
}

#[test]
fn only_focused_frames_count_and_those_between_are_kept() {
    let builder = AllocSpy::builder().context_size(2).focus("allocations::contexts::app");
    assert_eq!(context(builder), "churn token parse load start");
}

#[test]
fn if_no_frame_qualifies_the_stack_is_kept_as_it_is() {
    let kept = context(AllocSpy::builder().exclude("allocations"));
    assert_has(&kept, "churn token parse load start run");
    assert_has(&kept, "thread_start");
}

#[test]
fn nested_scopes_each_apply_their_own_settings() {
    let outer = AllocSpy::builder().context_size(6).start().unwrap();
    assert_eq!(context(AllocSpy::builder().context_size(1)), "churn");
    let outer = outer.close().unwrap();
    let of_churn = outer.contexts().iter().map(|context| functions(context.frames()));
    let of_churn: Vec<_> = of_churn.filter(|frames| frames[0] == "churn").collect();
    assert_eq!(of_churn, [["churn", "token", "parse", "load", "start", "run"]]);
}

#[test]
fn a_filter_hides_sites_but_not_totals() {
    let report = record(AllocSpy::builder().filter(SourceFilter::new().root("!*::churn")));
    assert_eq!((report.allocations(), report.sites().len()), (1, 0));
    assert_has(&report.to_string(), "The filter hides 1 allocation of 8 B.");
}

#[test]
fn the_test_function_is_the_last_frame() {
    let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    churn(1, 8);
    let report = spy.close().unwrap();
    let frames = functions(report.contexts()[0].frames());
    // An optimised test may live on only in libtest's shim, which is excluded.
    assert!(
        frames == ["churn", "the_test_function_is_the_last_frame"] || !HAS_DEBUG_INFO,
        "{frames:?}"
    );
    assert!(frames.len() <= 2);
}

fn labels(report: &AllocReport) -> Vec<Option<Label>> {
    let mut labels: Vec<_> = report.contexts().iter().map(|context| context.label()).collect();
    labels.dedup();
    labels
}

#[test]
fn captured_output_is_labelled_and_a_failure_says_so() {
    if support::is_child() {
        stackspy::unrecorded(|| println!());
        return stackspy::Budget::zero().check(|| println!("{:500}", black_box(1)));
    }
    let captured = support::run(&mut support::this_test());
    assert_has(&captured.stdout, "[captured test output]");
    assert_has(&captured.stdout, "libtest's capture of println!");
    support::run(support::this_test().arg("--nocapture")).succeeded();
}

#[test]
fn one_time_initialisers_are_labelled_and_gone_after_a_warm_up() {
    static SHARED: LazyLock<Vec<u8>> = LazyLock::new(|| vec![1; 31]);
    thread_local! {
        static OWN: Vec<u8> = black_box(vec![1; 20]);
    }
    let uses = [|| SHARED.len(), || OWN.with(Vec::len)];
    for first_use in uses {
        assert_eq!(labels(&measure(first_use).1), [Some(Label::OneTime)]);
        assert_eq!(measure(first_use).1.allocations(), 0);
    }
}

#[test]
fn panics_and_thread_spawns_are_labelled() {
    support::alone(|| {
        std::panic::set_hook(Box::new(|_| {}));
        let panicked = measure(|| std::panic::catch_unwind(|| panic!("{}", black_box(1)))).1;
        assert_eq!(labels(&panicked), [Some(Label::Panic)]);
        let spawned = measure(|| std::thread::spawn(|| ())).1;
        assert!(labels(&spawned).contains(&Some(Label::ThreadSpawn)), "{spawned}");
    });
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64", not(feature = "__portable")))]
fn a_stack_through_code_without_tables_is_marked_or_with_musl_is_whole() {
    #[unsafe(naked)]
    extern "C" fn without_tables(_callback: extern "C" fn()) {
        std::arch::naked_asm!("push rbx", "call rdi", "pop rbx", "ret");
    }
    extern "C" fn called_back() {
        crate::churn(3, 8);
    }
    for size in [stackspy::Limit::All, 5.into()] {
        let spy = stackspy::AllocSpy::builder().context_size(size).start().unwrap();
        without_tables(called_back);
        let report = spy.close().unwrap();
        let contexts = report.contexts();
        let names = crate::functions(contexts[0].frames());
        let beyond = names.iter().skip_while(|&&name| name != "without_tables").nth(1);
        assert_eq!((contexts.len(), contexts[0].allocations()), (1, 3));
        assert_eq!(
            beyond.unwrap().contains("callers unknown"),
            cfg!(target_env = "gnu"),
            "{names:?}"
        );
    }
}
