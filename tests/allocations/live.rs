//! The live heap: peak, blocks left, temporaries and sizes.

use std::hint::black_box;

use stackspy::{AllocReport, AllocSpy, Metric, unrecorded};

use crate::churn;
use crate::support::{self, assert_has};

fn start() -> AllocSpy {
    AllocSpy::builder().live(true).start().unwrap()
}

#[inline(never)]
fn kept(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

/// The numbers of the site in the function whose name ends so.
fn site<const N: usize>(report: &AllocReport, function: &str, metrics: [Metric; N]) -> [u64; N] {
    let site = report.sites().iter().find(|site| site.frame().name().ends_with(function));
    metrics.map(|metric| site.unwrap().value(metric))
}

#[test]
fn each_site_tells_what_it_held_at_the_peak_and_what_it_left() {
    let spy = start();
    let (first, second) = (kept(100), kept(20));
    churn(1, 5000);
    drop(first);
    churn(3, 50);
    let third = kept(3);
    let report = spy.close().unwrap();
    drop((second, third));

    use Metric::*;
    let metrics = [PeakBytes, PeakBlocks, LiveBytes, LiveBlocks, Temporary];
    assert_eq!(site(&report, "kept", metrics), [120, 2, 23, 2, 0]);
    assert_eq!(site(&report, "churn", metrics), [5000, 1, 0, 0, 4]);
    assert_eq!(site(&report, "churn", [SizeTo16, SizeTo64, SizeTo64KiB]), [0, 3, 1]);
    assert_has(
        &report.to_string(),
        "5.0 KiB in 3 blocks at the peak, 23 B in 2 blocks still alive",
    );
}

#[test]
fn a_snapshot_leaves_the_scope_open() {
    let spy = start();
    let block = kept(64);
    let during = spy.snapshot().unwrap();
    drop(block);
    assert_eq!((during.live_bytes(), spy.close().unwrap().live_bytes()), (Some(64), Some(0)));
}

#[test]
fn older_blocks_may_be_freed_or_resized_without_underflow() {
    let (freed, mut resized) = (kept(1000), kept(1000));
    let spy = start();
    drop(freed);
    resized.reserve_exact(1500);
    let report = spy.close().unwrap();
    assert_eq!(
        (report.live_bytes(), report.peak_bytes(), report.frees()),
        (Some(1500), Some(1500), 1)
    );
}

#[test]
fn a_free_goes_to_the_allocating_scope_wherever_it_happens() {
    let outer = start();
    let [in_inner, on_thread, while_unrecorded, after_close] = [1, 20, 300, 4000].map(kept);
    let inner = start();
    drop(in_inner);
    assert_eq!(inner.close().unwrap().live_bytes(), Some(0));
    unrecorded(|| {
        std::thread::spawn(|| drop(on_thread)).join().unwrap();
        drop(while_unrecorded);
    });
    let report = outer.close().unwrap();
    drop(after_close);
    assert_eq!((report.live_bytes(), report.peak_bytes()), (Some(4000), Some(4321)));
}

#[test]
fn eight_threads_that_reuse_each_others_addresses_end_at_zero() {
    const ROUNDS: u64 = 5000;
    let spy = AllocSpy::builder().live(true).entered_only().start().unwrap();
    let (handle, passed_on) = (spy.handle(), std::sync::Mutex::new(Vec::new()));
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                let _entered = handle.enter();
                for _ in 0..ROUNDS {
                    let mut block = std::mem::replace(&mut *passed_on.lock().unwrap(), kept(2000));
                    block.reserve_exact(2500);
                }
            });
        }
    });
    drop(passed_on);
    let report = spy.close().unwrap();
    assert_eq!((report.allocations(), report.live_bytes()), (8 * ROUNDS * 2, Some(0)));
}

#[test]
fn the_variable_reports_the_live_heap_at_exit() {
    let leak = || std::mem::forget(kept(5 << 20));
    let Some(outcome) = support::in_child(&[("STACKSPY", "live")], leak) else { return };
    let printed = outcome.succeeded().stderr;
    let alive = printed.split_once("Bytes alive in").unwrap().1;
    assert_has(alive.lines().nth(3).unwrap(), "5.0 MiB");
    assert_has(alive.lines().nth(4).unwrap(), "live::kept");
}

#[test]
fn a_block_stays_temporary_when_a_parallel_test_opens_a_scope() {
    let spy = AllocSpy::builder().live(true).start().unwrap();
    let block = black_box(Box::new(0u8));
    let parallel_test = || drop(AllocSpy::builder().live(true).start());
    unrecorded(|| std::thread::spawn(parallel_test).join().unwrap());
    drop(block);
    assert_eq!(spy.close().unwrap().total(Metric::Temporary), 1);
}
