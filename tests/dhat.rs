//! Totals, peak and bytes left are just what dhat counts on the same work.
#![cfg(target_os = "linux")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;

use stackspy_workloads::Workload;

/// Both profilers end in the system allocator, so blocks may pass between them.
struct Either;

thread_local! {
    static USES_DHAT: Cell<bool> = const { Cell::new(false) };
}

fn chosen() -> &'static dyn GlobalAlloc {
    static STACKSPY: stackspy::Allocator = stackspy::Allocator::system();
    if USES_DHAT.get() { &dhat::Alloc } else { &STACKSPY }
}

// SAFETY: Every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Either {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        unsafe { chosen().alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        unsafe { chosen().realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller's promises are passed on.
        unsafe { chosen().dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOC: Either = Either;

fn compare(workload: Workload) {
    let round = workload.prepare();
    round();
    let work = || {
        round();
        std::hint::black_box(vec![String::from("left behind"); 3])
    };

    let profiler = dhat::Profiler::builder().testing().trim_backtraces(Some(4)).build();
    USES_DHAT.set(true);
    let left = work();
    USES_DHAT.set(false);
    let theirs = dhat::HeapStats::get();
    drop((profiler, left));

    let spy = stackspy::AllocSpy::builder().live(true).start().unwrap();
    let _left = work();
    let ours = spy.close().unwrap();

    use stackspy::Metric::*;
    let held = [theirs.max_bytes, theirs.max_blocks, theirs.curr_bytes, theirs.curr_blocks];
    assert_eq!((ours.allocations(), ours.bytes()), (theirs.total_blocks, theirs.total_bytes));
    assert_eq!(
        [PeakBytes, PeakBlocks, LiveBytes, LiveBlocks].map(|m| ours.total(m) as usize),
        held
    );
}

/// One test, because dhat allows one profiler at a time.
#[test]
fn the_numbers_agree_on_every_workload() {
    let all = || Workload::TUNED.into_iter().for_each(compare);
    std::thread::Builder::new().stack_size(64 << 20).spawn(all).unwrap().join().unwrap();
}
