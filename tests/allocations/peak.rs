//! The live heap while several threads allocate at once.

use std::hint::black_box;
use std::sync::Barrier;

use stackspy::guest::{DeferredStack, GuestFrame};
use stackspy::{AllocReport, AllocSpy, Metric, unrecorded};

use crate::churn;
use crate::support::{self, assert_has, assert_lacks};

const THREADS: usize = 4;
const BLOCKS: usize = 2000;
const SIZE: usize = 1000;
const PEAK: u64 = (THREADS * BLOCKS * SIZE) as u64;

#[inline(never)]
fn held(size: usize) -> Vec<u8> {
    // Without this line, an optimised build may merge the function with another test's that has the
    // same code.
    black_box("held");
    black_box(Vec::with_capacity(size))
}

/// In every round, threads allocate as they please, meet while all hold their blocks, and then
/// free another thread's. The middle round has the most, and between rounds they churn.
fn meet_at_the_peak(enter: impl Fn() -> stackspy::Entered + Sync) {
    let meeting = Barrier::new(THREADS);
    let lists = [(); THREADS].map(|()| std::sync::Mutex::new(Vec::with_capacity(BLOCKS)));
    let run = |thread: usize| {
        let _entered = enter();
        for blocks in [BLOCKS - 1, BLOCKS / 2, BLOCKS, BLOCKS - 1] {
            churn(3000, 64);
            meeting.wait();
            lists[thread].lock().unwrap().extend((0..blocks).map(|_| held(SIZE)));
            meeting.wait();
            lists[(thread + 1) % THREADS].lock().unwrap().clear();
            meeting.wait();
        }
    };
    std::thread::scope(|threads| (0..THREADS).for_each(|at| _ = threads.spawn(move || run(at))));
}

fn record(exact_peak: bool) -> AllocReport {
    let spy = AllocSpy::builder().entered_only().live(true).exact_peak(exact_peak).start().unwrap();
    let handle = spy.handle();
    meet_at_the_peak(|| handle.enter());
    spy.close().unwrap()
}

fn of_held(report: &AllocReport, metric: Metric) -> u64 {
    let sites = report.sites().iter().filter(|site| site.frame().name().ends_with("held"));
    sites.map(|site| site.value(metric)).sum()
}

/// The bound that a report states on the error of its peak.
fn stated_error(report: &str) -> u64 {
    let (_, rest) = report.split_once("the true peak may be up to ").expect(report);
    rest.split(' ').next().unwrap().replace(',', "").parse().unwrap()
}

#[test]
fn the_peak_of_concurrent_threads_is_exact_and_so_is_who_held_it() {
    for _ in 0..5 {
        let report = record(true);
        assert_eq!((report.peak_bytes(), report.live_bytes()), (Some(PEAK), Some(0)));
        let at_peak =
            [Metric::PeakBytes, Metric::PeakBlocks].map(|metric| of_held(&report, metric));
        assert_eq!(at_peak, [PEAK, (THREADS * BLOCKS) as u64]);
        assert_lacks(&report.to_string(), "true peak");
    }
}

#[test]
fn in_batches_the_peak_is_within_the_stated_bound_and_all_else_is_exact() {
    for _ in 0..5 {
        let report = record(false);
        let (peak, error) = (report.peak_bytes().unwrap(), stated_error(&report.to_string()));
        assert!((peak..=peak + error).contains(&PEAK) && error < PEAK / 10, "{peak} and {error}");
        assert_eq!((report.live_bytes(), report.total(Metric::LiveBlocks)), (Some(0), 0));
        assert!(report.total(Metric::Temporary) >= 4 * 3000 * THREADS as u64);
    }
}

#[test]
fn the_process_wide_run_works_in_batches_unless_told_otherwise() {
    let work = || meet_at_the_peak(|| stackspy::ScopeHandle::current().enter());
    let Some(batched) = support::in_child(&[("STACKSPY", "live")], work) else { return };
    assert!(stated_error(&batched.succeeded().stderr) < PEAK / 10);
    let exact = support::in_child(&[("STACKSPY", "live"), ("STACKSPY_EXACT_PEAK", "1")], work);
    let printed = exact.unwrap().succeeded().stderr;
    assert_has(&printed, "at the peak");
    assert_lacks(&printed, "true peak");
}

#[test]
fn a_peak_from_before_the_second_thread_stands_until_both_together_pass_it() {
    for (later, peak) in [(500, 1100), (1500, 1600)] {
        let spy = AllocSpy::builder().live(true).start().unwrap();
        let _kept = held(100);
        churn(1, 1000);
        let handle = spy.handle();
        let work = move || {
            let _entered = handle.enter();
            drop(held(later));
        };
        unrecorded(|| std::thread::spawn(work).join().unwrap());
        let report = spy.close().unwrap();
        assert_eq!((report.peak_bytes(), report.live_bytes()), (Some(peak), Some(100)));
        assert_eq!(of_held(&report, Metric::PeakBytes), if later == 500 { 100 } else { 1600 });
    }
}

#[test]
fn a_block_that_waits_for_its_guest_may_be_freed_by_another_thread() {
    let (deferred, guest) = (DeferredStack::new(), GuestFrame::new("guest", None));
    let spy = AllocSpy::builder().live(true).start().unwrap();
    let [before, after, _kept] = [1, 20, 300].map(held);
    unrecorded(|| std::thread::spawn(|| drop(before)).join().unwrap());
    deferred.supply([guest]);
    unrecorded(|| std::thread::spawn(|| drop(after)).join().unwrap());
    let report = spy.close().unwrap();
    assert_eq!((report.peak_bytes(), report.live_bytes()), (Some(321), Some(300)));
    for context in report.contexts() {
        assert!(context.frames().contains(&guest.entry()), "{report}");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn without_address_space_for_its_map_the_live_heap_says_what_it_lacks() {
    support::alone(|| {
        let spy = AllocSpy::builder().live(true).start().unwrap();
        let limit_address_space = |bytes| {
            let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
            // SAFETY: `limit` is a valid place.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        };
        // The thread's arena has its address space already, so only new mappings fail.
        limit_address_space(0);
        let (unfollowed, freed) = (held(10), held(200));
        limit_address_space(libc::RLIM_INFINITY);
        drop(freed);
        let _followed = (held(3000), unfollowed);
        let report = spy.close().unwrap();
        assert_eq!((report.bytes(), report.live_bytes()), (3210, Some(3000)));
        assert_has(&report.to_string(), "the live heap lacks 2 blocks");
    });
}
