//! What counts, and for which scope.

use std::alloc::{Layout, alloc, alloc_zeroed, dealloc, realloc};
use std::hint::black_box;

use stackspy::{AllocSpy, Metric, measure, unrecorded};

use crate::{churn, functions, totals};

fn start() -> AllocSpy {
    AllocSpy::builder().sample_every(0).start().unwrap()
}

#[test]
fn each_success_counts_once_with_the_size_asked_for_and_failures_do_not() {
    let sized = |size| Layout::from_size_align(size, 8).unwrap();
    let too_much = black_box(isize::MAX as usize / 2);
    let spy = AllocSpy::builder().live(true).start().unwrap();
    // SAFETY: Each block is used with the layout that it has at the time.
    unsafe {
        dealloc(black_box(alloc_zeroed(sized(10))), sized(10));
        let block = black_box(alloc(sized(100)));
        let block = black_box(realloc(block, sized(100), 3000));
        let block = black_box(realloc(block, sized(3000), 40));
        assert!(black_box(alloc(sized(too_much))).is_null());
        assert!(black_box(realloc(block, sized(40), too_much)).is_null());
        assert_eq!(spy.snapshot().unwrap().live_bytes(), Some(40));
        dealloc(block, sized(40));
    }
    let report = spy.close().unwrap();
    assert_eq!(totals(&report), (4, 3150));
    assert_eq!((report.reallocations(), report.frees()), (2, 2));
    assert_eq!((report.peak_bytes(), report.live_bytes()), (Some(3000), Some(0)));
    assert_eq!(report.sites().iter().map(|site| site.value(Metric::Reallocations)).sum::<u64>(), 2);
}

macro_rules! parallel_tests {
    ($($name:ident $count:literal)*) => {$(
        #[test]
        fn $name() {
            assert_eq!(totals(&measure(|| churn($count, 8)).1), ($count, $count * 8));
        }
    )*};
}

mod parallel {
    use super::*;

    parallel_tests! {
        a 1 b 2 c 3 d 5 e 8 f 13 g 21 h 34 i 55 j 89 k 144 l 233 m 377 n 610 o 987 p 4 q 6 r 7
        s 9 t 10 u 11 v 12 w 14 x 15 y 16 z 17 aa 100 ab 200 ac 300 ad 400 ae 500 af 600
    }
}

#[test]
fn thirty_two_parallel_tests_are_exact_a_hundred_times() {
    for _ in 0..100 {
        let mut tests = crate::support::command(std::env::current_exe().unwrap());
        tests.args(["counting::parallel::", "--test-threads=32"]);
        // Whole stacks need no symbol table, which most of each short run would go to.
        tests.env("STACKSPY_CONTEXT_SIZE", "all");
        crate::support::assert_has(
            &crate::support::run(&mut tests).succeeded().stdout,
            "32 passed",
        );
    }
}

#[test]
fn a_report_includes_nested_scopes_and_offers_the_rest_alone() {
    let (inner, outer) = measure(|| {
        churn(2, 10);
        let ((), inner) = measure(|| churn(3, 100));
        churn(1, 10);
        inner
    });
    assert_eq!((totals(&inner), totals(&outer)), ((3, 300), (6, 330)));
    assert_eq!((totals(&outer.innermost()), outer.innermost().frees()), ((3, 30), 3));
}

#[test]
fn our_own_work_never_shows_in_an_outer_scope() {
    let ((), outer) = measure(|| {
        let builder = AllocSpy::builder().name("inner").exclude("x").focus("y").live(true);
        let spy = builder.clone().start().unwrap();
        churn(1, 10);
        let report = spy.close().unwrap();
        assert_eq!((report.contexts().len(), report.clone().sites().len()), (1, 1));
        std::io::Write::write_fmt(&mut std::io::sink(), format_args!("{report}")).unwrap();
    });
    assert_eq!((totals(&outer), outer.frees()), ((1, 10), 1));
}

#[test]
fn unrecorded_leaves_a_stretch_out_but_a_measure_inside_still_counts() {
    let (inner, outer) = measure(|| {
        let inner = unrecorded(|| {
            churn(5, 10);
            measure(|| churn(2, 10)).1
        });
        churn(1, 10);
        inner
    });
    assert_eq!((totals(&inner), totals(&outer)), ((2, 20), (1, 10)));
}

#[test]
fn guards_may_end_out_of_order() {
    let first = start();
    churn(1, 1);
    let second = start();
    churn(2, 1);
    let first = first.close().unwrap();
    churn(4, 1);
    assert_eq!((first.allocations(), second.close().unwrap().allocations()), (3, 6));
}

#[test]
fn a_leaked_guard_leaves_later_scopes_right() {
    std::thread::spawn(|| {
        std::mem::forget(start());
        churn(9, 1);
        assert_eq!(totals(&measure(|| churn(2, 3)).1), (2, 6));
    })
    .join()
    .unwrap();
    assert_eq!(totals(&measure(|| churn(1, 3)).1), (1, 3));
}

#[inline(never)]
fn away_from_home() {
    churn(3, 24);
    black_box(());
}

#[test]
#[cfg(target_os = "linux")]
fn fibers_and_grown_stacks_have_exact_counts_and_real_contexts() {
    let mut fiber = corosensei::Coroutine::<(), (), ()>::new(|_, ()| away_from_home());
    let on_fiber = measure(|| fiber.resume(())).1;
    let on_grown = stacker::grow(1 << 20, || measure(away_from_home).1);
    for report in [on_fiber, on_grown] {
        assert_eq!(totals(&report), (3, 72));
        assert_eq!(functions(report.contexts()[0].frames())[..2], ["churn", "away_from_home"]);
    }
}

#[test]
fn a_thread_with_a_tiny_stack_is_counted_and_does_not_overflow() {
    crate::support::alone(|| {
        let spy = start();
        for size in (16..64).step_by(4) {
            let handle = spy.handle();
            let thread = std::thread::Builder::new().stack_size(size << 10);
            let work = move || {
                let _entered = handle.enter();
                churn(1, 1 << 20);
            };
            unrecorded(|| thread.spawn(work).unwrap().join().unwrap());
        }
        assert_eq!(totals(&spy.close().unwrap()), (12, 12 << 20));
    });
}
