//! Reading a run from any thread while it goes on.

use std::sync::Arc;

use stackspy::{AllocSpy, Metric, process};

use crate::support::time::{burn, weight};
use crate::support::{
    Outcome, alone, assert_exits_cleanly, assert_has, fork, in_child, under_load,
};
use crate::{MS, leak};

#[test]
fn the_process_has_no_profile_of_a_mode_that_is_off() {
    let check = || {
        assert!(process::allocations().is_none() && process::wall().is_none());
        assert!(process::cpu().is_some());
    };
    in_child(&[("STACKSPY", "cpu")], check).map(Outcome::succeeded);
}

#[test]
fn the_process_is_read_while_it_runs_and_still_reports_at_its_end() {
    let read = || {
        let alive = || process::allocations().unwrap().live_bytes().unwrap();
        let before = alive();
        leak(3 << 20);
        // libtest allocates a little meanwhile.
        assert_eq!((alive() - before + (1 << 19)) >> 20, 3);
        burn(200 * MS);
        let others = std::thread::spawn(|| [process::cpu(), process::wall()]).join().unwrap();
        assert!(others.iter().all(|profile| weight(profile.as_ref().unwrap(), "burn") > 0));
        assert_exits_cleanly(fork(|| {
            assert!(process::allocations().is_none() && process::cpu().is_none());
        }));
    };
    let Some(outcome) = in_child(&[("STACKSPY", "live,cpu,wall")], read) else { return };
    assert_has(&outcome.succeeded().stderr, "services::leak");
}

#[test]
fn a_shared_scope_is_read_by_many_threads_and_closed_by_one() {
    alone(|| {
        let start = || Arc::new(AllocSpy::builder().live(true).start_shared().unwrap());
        let spy = std::thread::spawn(start).join().unwrap();
        let read = |_| {
            let report = spy.snapshot();
            assert!(report.is_none_or(|report| report.peak_bytes() >= report.live_bytes()));
        };
        let closed = under_load(2, read, || {
            (0..1000).for_each(|_| leak(1 << 10));
            let close =
                |spy: Arc<stackspy::SharedAllocSpy>| std::thread::spawn(move || spy.close());
            [spy.clone(), spy.clone()].map(close).map(|closer| closer.join().unwrap())
        });
        let reports: Vec<_> = closed.into_iter().flatten().collect();
        assert_eq!(reports.len(), 1);
        let is_leak = |site: &&stackspy::Site| site.frame().name() == "services::leak";
        let site = reports[0].sites().iter().find(is_leak).unwrap();
        assert_eq!(site.value(Metric::LiveBytes), 1000 << 10);
        assert!(spy.snapshot().is_none());
    });
}

#[test]
fn a_heap_far_below_resident_memory_names_the_macro() {
    let fill = || {
        // SAFETY: The block has that size.
        unsafe { std::hint::black_box(libc::malloc(200 << 20)).write_bytes(1, 200 << 20) };
    };
    let Some(outcome) = in_child(&[("STACKSPY", "live")], fill) else { return };
    assert_has(&outcome.succeeded().stderr, "track_malloc!()");
}
