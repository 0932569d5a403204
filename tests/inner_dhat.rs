//! An inner allocator that takes a lock, and allocates while it holds it.
#![cfg(target_os = "linux")]

pub mod support;

use std::hint::black_box;

use stackspy::{AllocSpy, Allocator};

#[global_allocator]
static ALLOC: Allocator<dhat::Alloc> = Allocator::new(dhat::Alloc);

#[test]
fn a_live_scope_on_two_threads_does_not_deadlock_with_dhat_inside() {
    /// Each depth is a new stack, for which both profilers take their locks.
    fn allocate_beneath(depth: u32) {
        if depth > 0 {
            allocate_beneath(depth - 1);
        }
        drop(black_box(Box::new(depth)));
    }
    support::alone(|| {
        let _dhat = dhat::Profiler::builder().testing().build();
        for _ in 0..20 {
            let spy = AllocSpy::builder().all_threads(true).live(true).start().unwrap();
            let work = || allocate_beneath(50);
            support::under_load(1, |_| work(), work);
            assert!(spy.close().unwrap().allocations() > 50);
        }
    });
}
