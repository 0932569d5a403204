//! Re-entry, start-up, exit, forks and loaded libraries: the host must never hang or crash.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stackspy::{AllocSpy, Limit, measure};

use crate::support::build;
use crate::support::plugin::Plugin;
use crate::support::{self, alone, assert_has, in_child, under_load};
use crate::{churn, descend, totals};

#[test]
fn measure_is_exact_in_thread_local_and_pthread_key_destructors() {
    static EXACT: AtomicU64 = AtomicU64::new(0);
    static KEY: AtomicU64 = AtomicU64::new(0);
    fn check() {
        churn(1, 5);
        EXACT.fetch_add((totals(&measure(|| churn(3, 7)).1) == (3, 21)).into(), Relaxed);
    }
    struct Checks;
    impl Drop for Checks {
        fn drop(&mut self) {
            check();
        }
    }
    thread_local!(static CHECKS: Checks = const { Checks });
    /// Sets its key again, so that it also runs after the standard library's own clean-up.
    unsafe extern "C" fn in_each_round(round: *mut c_void) {
        check();
        // SAFETY: The key exists, and the value is only a number.
        unsafe { libc::pthread_setspecific(KEY.load(Relaxed) as _, round.wrapping_byte_sub(1)) };
    }
    in_child(&[("STACKSPY", "live"), ("STACKSPY_BY_THREAD", "1")], || {
        let mut key = 0;
        // SAFETY: `key` is a valid place.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(in_each_round)) }, 0);
        KEY.store(key.into(), Relaxed);
        let thread = std::thread::spawn(move || {
            CHECKS.with(|_| ());
            // SAFETY: The key exists, and the value is only a number.
            unsafe { libc::pthread_setspecific(key, std::ptr::without_provenance(4)) };
        });
        thread.join().unwrap();
        assert_eq!(EXACT.load(Relaxed), 5);
    })
    .map(support::Outcome::succeeded);
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn the_report_comes_and_the_status_stays_however_the_program_ends() {
    let program = build::rust("lifetime", &["-g"]);
    for (ending, status) in [("return", 0), ("exit", 7), ("panic", 101)] {
        let outcome =
            support::run(support::command(&program.path).arg(ending).env("STACKSPY", "alloc"));
        assert_eq!(outcome.status.code(), Some(status), "{outcome:?}");
        assert_eq!(outcome.stdout, "before main: 1 of 77\nafter main: 1 of 77\n");
        assert_has(&outcome.stderr, "lifetime::big_block");
    }
}

#[test]
fn other_unwinders_and_holders_of_stderr_cause_no_deadlock() {
    let outcome = in_child(&[("STACKSPY", "alloc")], || {
        let load = |thread| match thread {
            0 => drop(black_box(backtrace::Backtrace::new())),
            1 => drop(black_box(std::backtrace::Backtrace::force_capture().to_string())),
            _ => {
                let _stderr = std::io::stderr().lock();
                stacker::grow(1 << 18, || churn(10, 8));
            }
        };
        under_load(3, load, || {
            for _ in 0..20 {
                let _spy = AllocSpy::open("busy");
                stacker::grow(1 << 18, || churn(10, 8));
            }
        });
    });
    let Some(outcome) = outcome else { return };
    assert_eq!(outcome.succeeded().stderr.matches("stackspy: busy").count(), 20);
}

extern "C" fn called_by_plugin() {
    churn(1, 4242);
    black_box(());
}

#[test]
#[cfg(not(target_feature = "crt-static"))]
fn scopes_work_inside_the_loaders_callback_while_libraries_come_and_go() {
    unsafe extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        c_int::from(totals(&measure(|| churn(2, 8)).1) != (2, 16))
    }
    alone(|| {
        let plugin = Plugin::new("plugin", 64);
        let _all = AllocSpy::builder().all_threads(true).start().unwrap();
        under_load(
            2,
            |_| plugin.load_and_call(called_by_plugin),
            || {
                for _ in 0..200 {
                    // SAFETY: The callback ignores its arguments.
                    let wrong = unsafe { libc::dl_iterate_phdr(Some(visit), std::ptr::null_mut()) };
                    assert_eq!(wrong, 0);
                }
            },
        );
    });
}

/// `backtrace` names only what is loaded when the report is made.
#[test]
#[cfg(not(feature = "__portable"))]
#[cfg(not(target_feature = "crt-static"))]
fn libraries_that_took_turns_at_one_address_are_each_unwound_and_named() {
    alone(|| {
        let plugins = [Plugin::new("first", 256), Plugin::new("other", 1024)];
        let rounds =
            || (0..20).for_each(|round| plugins[round % 2].load_and_call(called_by_plugin));
        let report = measure(rounds).1;
        let through = report.contexts().iter().filter(|context| context.bytes() % 4242 == 0);
        let mut found: Vec<_> = through
            .map(|c| (crate::functions(c.frames())[2..4].join(" "), c.allocations()))
            .collect();
        found.sort();
        assert_eq!(found, [("first load_and_call".into(), 10), ("other load_and_call".into(), 10)]);
    });
}

#[test]
fn forked_children_neither_hang_nor_report_what_is_the_parents() {
    const COUNTS_AS_WORKING: &str = "a child has had 10 ms of CPU time";
    let outcome = in_child(&[("STACKSPY", "live")], || {
        let inherited = std::cell::Cell::new(Some(AllocSpy::open("forking")));
        let load = |_| {
            black_box(measure(|| churn(20, 64)));
            std::thread::sleep(Duration::from_micros(200));
        };
        under_load(8, load, || {
            for index in 0..1000 {
                let cpu_time = support::assert_exits_cleanly(support::fork(|| {
                    churn(10, 64);
                    drop(inherited.take());
                    assert_eq!(totals(&measure(|| churn(2, 8)).1), (2, 16));
                    // A stall of a virtual machine may add as much to any child's time.
                    if index == 500 {
                        support::time::burn(Duration::from_millis(10));
                    }
                }));
                if cpu_time >= Duration::from_millis(10) {
                    writeln!(std::io::stderr(), "{COUNTS_AS_WORKING}").unwrap();
                }
            }
        });
    });
    let Some(outcome) = outcome else { return };
    let printed = outcome.succeeded().stderr;
    let (of_children, of_parent): (Vec<_>, Vec<_>) =
        printed.split("stackspy: ").skip(1).partition(|it| it.starts_with("allocations (process "));
    assert_eq!(of_parent.len(), 2, "{printed}");
    let working = printed.matches(COUNTS_AS_WORKING).count();
    assert!((1..=working).contains(&of_children.len()), "{printed}");
    for report in of_children {
        assert_has(report, "\n12 allocations (0 reallocations), 656 B requested, 12 frees\n");
    }
}

#[test]
fn memory_does_not_grow_with_the_number_of_allocations() {
    alone(|| {
        let is_slow = cfg!(debug_assertions) || std::env::var_os("TEST_EMULATOR").is_some();
        let each: u64 = match (cfg!(feature = "__portable"), is_slow) {
            (true, _) => 10_000,
            (false, true) => 300_000,
            (false, false) => 10_000_000,
        };
        let ten_sites = |count| (0..10).for_each(|path| descend(path, 4, &|| churn(count, 8)));
        let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
        let mut resident = [0; 2];
        for (count, resident) in [1, each].into_iter().zip(&mut resident) {
            ten_sites(count);
            *resident = stackspy::unrecorded(support::anonymous_bytes);
        }
        assert!(resident[1] < resident[0] + (1 << 20), "{resident:?}");
        assert_eq!(spy.close().unwrap().allocations(), 10 * (each + 1));
    });
}

#[test]
fn stacks_beyond_the_cap_share_a_labelled_row_and_totals_stay_exact() {
    const CAP: u64 = 1 << 18;
    alone(|| {
        let stacks = if cfg!(debug_assertions) { CAP + 1000 } else { 1_000_000 };
        let spy = AllocSpy::builder().context_size(13).start().unwrap();
        (0..stacks).for_each(|path| descend(path, 10, &|| churn(1, 8)));
        let report = spy.close().unwrap();
        assert_eq!(totals(&report), (stacks, stacks * 8));
        assert!(support::anonymous_bytes() < 1 << 30);
        let profile = report.profile().clone().context_size(1);
        let rows: Vec<_> = profile
            .sites()
            .iter()
            .map(|s| (s.frame().name().to_owned(), s.allocations()))
            .collect();
        assert!(rows.contains(&("[too many distinct stacks]".into(), stacks - CAP)), "{rows:?}");
    });
}

#[test]
#[ignore = "slow: `.ci/run slow` runs it"]
fn many_threads_with_many_contexts_count_exactly_in_little_memory() {
    const THREADS: u64 = 200;
    const CONTEXTS: u64 = 1 << 10;
    alone(|| {
        let spy = AllocSpy::builder().all_threads(true).context_size(8).start().unwrap();
        let (before, all_there) =
            (support::anonymous_bytes(), std::sync::Barrier::new(THREADS as usize + 1));
        let grown = std::thread::scope(|threads| {
            for _ in 0..THREADS {
                threads.spawn(|| {
                    (0..CONTEXTS).for_each(|path| descend(path, 5, &|| churn(1, 1001)));
                    all_there.wait();
                    all_there.wait();
                });
            }
            all_there.wait();
            let grown = support::anonymous_bytes() - before;
            all_there.wait();
            grown
        });
        // A shape for each context on each thread would take over 120 MiB.
        assert!(grown < 80 << 20, "{grown}");
        let report = spy.close().unwrap();
        let of_churn = report
            .contexts()
            .iter()
            .filter(|context| context.bytes() == context.allocations() * 1001);
        assert_eq!(
            Vec::from_iter(of_churn.map(|context| context.allocations())),
            [THREADS; CONTEXTS as usize]
        );
    });
}

#[test]
fn ten_thousand_short_threads_lose_no_counts_and_leave_no_memory() {
    alone(|| {
        let spy = AllocSpy::builder().all_threads(true).live(true).start().unwrap();
        let mut resident = [0; 2];
        for (threads, resident) in [100, 10_000].into_iter().zip(&mut resident) {
            (0..threads).for_each(|_| std::thread::spawn(|| churn(3, 1001)).join().unwrap());
            *resident = support::anonymous_bytes();
        }
        assert!(resident[1] < resident[0] + (4 << 20), "{resident:?}");
        let report = spy.close().unwrap();
        let of_churn = report.sites().iter().filter(|site| site.frame().name().ends_with("churn"));
        assert_eq!(of_churn.map(|site| site.allocations()).sum::<u64>(), 30_300);
    });
}
