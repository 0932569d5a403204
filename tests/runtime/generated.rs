//! Machine code that a runtime has registered.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use stackspy::guest::{GeneratedCode, GuestFrame, Unwinding};
use stackspy::{AllocSpy, Clock, CpuSampler, Limit, Metric, SourceSection, View, measure};

use crate::support::jit::{CALL, FRAME_BYTES, Function};
use crate::support::time::{assert_share, repeat_for, share, weight};
use crate::support::{alone, assert_has};

const MS: Duration = Duration::from_millis(1);

fn names(frames: &[stackspy::StackTraceEntry]) -> String {
    crate::names_in(module_path!(), frames)
}

pub(crate) fn register(function: &Function, name: &str) -> GeneratedCode {
    let code = GeneratedCode::builder(function.code(), Unwinding::FramePointer);
    code.frames(0..function.code().len(), [GuestFrame::new(name, None)]).register()
}

extern "C" fn allocate() {
    black_box(Vec::<u8>::with_capacity(100));
}

extern "C" fn nothing() {}

#[inline(never)]
fn host(function: &Function, callee: extern "C" fn(), times: usize) {
    function.call(callee, times);
    black_box(());
}

#[test]
fn an_allocation_has_inlined_frames_with_their_tier_and_line_and_then_its_native_callers() {
    let function = Function::generate();
    let [outer, inner] =
        ["outer", "inner"].map(|name| GuestFrame::new(name, SourceSection::new("a.jit", 1)));
    for unwinding in [Unwinding::FramePointer, Unwinding::FixedSize(FRAME_BYTES)] {
        let _code = GeneratedCode::builder(function.code(), Unwinding::Unknown)
            .tier(2)
            .frames(CALL, [inner.at_line(7), outer])
            .frames(0..CALL.start, [outer])
            .unwinding(CALL, unwinding)
            .register();
        let report = measure(|| host(&function, allocate, 50)).1;
        let [context] = report.contexts() else { panic!("{report}") };
        assert_eq!(context.allocations(), 50);
        assert_has(&names(context.frames()), "<allocate> inner outer <host>");
        let [_, inner, outer, ..] = context.frames() else { panic!("{report}") };
        assert_eq!((inner.to_string().as_str(), inner.tier()), ("inner (a.jit:7)", Some(2)));
        assert!(inner.is_inlined() && outer.is_compilation_root());
    }
}

#[test]
fn a_frame_keeps_its_name_when_other_code_takes_its_address() {
    let function = Function::generate();
    let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    let first = register(&function, "first");
    host(&function, allocate, 4);
    let second = register(&function, "second");
    drop(first);
    host(&function, allocate, 3);
    drop(second);
    let trampoline = GeneratedCode::builder(function.code(), Unwinding::FramePointer).register();
    host(&function, allocate, 2);
    drop(trampoline);
    host(&function, allocate, 1);
    let report = spy.close().unwrap();
    let found: Vec<_> = report.contexts().iter().map(|context| names(context.frames())).collect();
    let expected =
        ["first <host>", "second <host>", "<host>", "[generated code] [callers unknown]"];
    assert_eq!(found.len(), expected.len(), "{report}");
    for ((context, frames), times) in report.contexts().iter().zip(expected).zip([4, 3, 2, 1]) {
        assert_has(&names(context.frames()), &format!("<allocate> {frames}"));
        assert_eq!(context.allocations(), times);
    }
}

#[test]
fn samples_in_prologues_and_epilogues_reach_their_callers() {
    let function = Function::generate();
    let _code = register(&function, "short");
    let sampler = CpuSampler::builder().all_threads(false).start().unwrap();
    #[inline(never)]
    fn again_and_again(function: &Function) {
        let mut round = 0;
        while black_box(round) < 100_000 {
            function.call(nothing, 1);
            round += 1;
        }
    }
    repeat_for(600 * MS, || again_and_again(&function));
    let profile = sampler.close();
    assert_eq!(weight(&profile, "[callers unknown]"), 0, "{profile}");
    assert!(share(&profile, "short") > 0.05, "{profile}");
    for (path, _) in crate::support::time::paths(&profile) {
        let short = path.iter().position(|name| name == "short");
        let caller = short.map(|at| &path[at.saturating_sub(2)..at]);
        let is_right =
            |callers: &[String]| callers.iter().any(|it| it.ends_with("again_and_again"));
        assert!(caller.is_none_or(is_right), "{path:?}");
    }
}

#[test]
fn a_wait_is_read_through_generated_code() {
    extern "C" fn sleep() {
        std::thread::sleep(100 * MS);
    }
    let function = Function::generate();
    let _code = register(&function, "waiter");
    let sampler = CpuSampler::builder().all_threads(false).clock(Clock::Wall).start().unwrap();
    host(&function, sleep, 4);
    let profile = sampler.close();
    assert_share(&profile, "waiter", 1.0);
    assert_share(&profile, "::host", 1.0);
}

#[test]
fn lines_of_one_function_share_a_row() {
    let frame = GuestFrame::new("lined", SourceSection::new("a.jit", 1).with_end(9, 0));
    let (_, report) = measure(|| {
        for line in [3, 5, 5] {
            let _frame = frame.at_line(line).enter();
            black_box(Vec::<u8>::with_capacity(100));
        }
    });
    let sites = report.sites().iter().map(|site| site.frame().to_string());
    assert_eq!(sites.collect::<Vec<_>>(), ["lined (a.jit:5)", "lined (a.jit:3)"]);
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    report.profile().save(file.path()).unwrap();
    let rows = stackspy::Profile::load(file.path()).unwrap().view(View::Guest).histogram();
    let [row] = &rows[..] else { panic!("{rows:?}") };
    assert_eq!((row.entry().to_string().as_str(), row.self_weight()), ("lined (a.jit:5)", 300));
}

#[test]
fn code_may_be_unmapped_and_replaced_while_other_threads_are_walked() {
    alone(|| {
        let sampler = CpuSampler::builder().period(MS / 10).start().unwrap();
        let is_done = AtomicBool::new(false);
        let churn = |name: &str| {
            let mut rounds = 0;
            let report = measure(|| {
                while !is_done.load(Relaxed) {
                    let function = Function::generate();
                    let code = register(&function, name);
                    host(&function, allocate, 20);
                    // The code is unmapped first, so that the other thread may get the address
                    // while it is still registered.
                    drop(function);
                    drop(code);
                    rounds += 1;
                }
            });
            let [context] = report.1.contexts() else { panic!("{}", report.1) };
            assert_has(&names(context.frames()), &format!("<allocate> {name} <host>"));
            assert_eq!(context.allocations(), rounds * 20);
        };
        std::thread::scope(|threads| {
            threads.spawn(|| churn("left"));
            threads.spawn(|| churn("right"));
            std::thread::sleep(800 * MS);
            is_done.store(true, Relaxed);
        });
        assert!(sampler.close().total(Metric::Samples) > 0);
    });
}
