//! Guest stacks that are supplied at a later safe point.

use std::ffi::c_void;
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use stackspy::guest::{self, DeferredStack, GuestFrame};
use stackspy::{AllocSpy, Metric, measure};

use crate::names;

pub mod vm {
    /// Stands for an interpreter that runs `work` for a guest.
    #[inline(never)]
    pub fn execute(work: &mut dyn FnMut()) {
        work();
        std::hint::black_box(());
    }

    #[inline(never)]
    pub fn new_object(size: usize) -> Vec<u8> {
        std::hint::black_box(Vec::with_capacity(size))
    }
}

pub fn attach() -> DeferredStack {
    guest::declare_interpreter("runtime::deferred::vm::*");
    DeferredStack::new()
}

#[test]
fn allocations_and_live_blocks_go_to_the_stack_that_is_supplied_next() {
    let deferred = attach();
    let [main, f, g] = ["main", "f", "g"].map(|name| GuestFrame::new(name, None));
    let spy = AllocSpy::builder().live(true).context_size(2).start().unwrap();
    assert!(!deferred.is_wanted());
    let blocks = [(f, 100), (g, 2000), (f, 30)].map(|(function, size)| {
        let block = vm::new_object(size);
        assert!(deferred.is_wanted());
        deferred.supply([function, main]);
        block
    });
    let [_first, second, _third] = blocks;
    drop(second);
    let report = spy.close().unwrap();
    let numbers = [Metric::Allocations, Metric::PeakBytes, Metric::LiveBytes];
    let rows: Vec<_> = report
        .contexts()
        .iter()
        .map(|c| (names(c.frames()), numbers.map(|m| c.value(m))))
        .collect();
    assert_eq!(rows, [("g main".into(), [1, 2000, 0]), ("f main".into(), [2, 130, 130])]);
}

#[test]
fn what_still_waits_at_close_is_counted_and_marked() {
    let _deferred = attach();
    let report = measure(|| (vm::new_object(10), black_box(Box::new(0u8)))).1;
    assert_eq!(report.allocations(), 2);
    assert_eq!(report.contexts()[0].frames()[0].name(), "[guest stack unknown]");
    // The interpreter was not running for the second allocation.
    assert!(!names(report.contexts()[1].frames()).contains("unknown"));
}

#[test]
fn a_native_call_puts_the_guest_frames_on_either_side_of_it() {
    #[inline(never)]
    fn callback() {
        vm::execute(&mut || drop(vm::new_object(8)));
        black_box(());
    }
    let deferred = attach();
    let [outer, inner] = ["outer", "inner"].map(|name| GuestFrame::new(name, None));
    let ((), report) = measure(|| {
        vm::execute(&mut callback);
        deferred.supply([inner, GuestFrame::native_call(callback as *const ()), outer]);
    });
    let frames = names(report.contexts()[0].frames()).replace("<{{closure}}> ", "");
    assert!(frames.starts_with("inner <callback> outer"), "{frames}");
}

#[test]
fn a_callback_is_called_for_each_allocation_and_never_after_the_drop() {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    unsafe extern "C" fn wake(_: *mut c_void) {
        CALLS.fetch_add(1, Relaxed);
    }
    // SAFETY: The callback only counts.
    let deferred = unsafe { DeferredStack::with_callback(wake, std::ptr::null_mut()) };
    measure(|| {
        for _ in 0..3 {
            drop([vm::new_object(1), vm::new_object(1)]);
            deferred.supply([]);
        }
        drop(deferred);
        vm::new_object(1)
    });
    assert_eq!(CALLS.load(Relaxed), 6);
}
