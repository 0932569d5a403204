//! Any allocator can sit inside ours, and sees just the calls that it would without us.
#![cfg(target_os = "linux")]

pub mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use mimalloc::MiMalloc;
use stackspy::{Allocator, measure};

/// No other code asks for this alignment, so it picks out the test's own calls.
const ALIGN: usize = 256;

/// Notes the calls with that alignment, and passes all on to mimalloc.
struct Noting;

thread_local! {
    static LAST: Cell<(&'static str, usize, usize)> = const { Cell::new(("", 0, 0)) };
    static CALLS: Cell<u64> = const { Cell::new(0) };
}

fn note(method: &'static str, layout: Layout, block: *mut u8) -> *mut u8 {
    CALLS.set(CALLS.get() + 1);
    if layout.align() == ALIGN {
        LAST.set((method, layout.size(), block.addr()));
    }
    block
}

// SAFETY: Every call goes to mimalloc unchanged.
unsafe impl GlobalAlloc for Noting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        note("alloc", layout, unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        note("alloc_zeroed", layout, unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: The caller's promises are passed on.
        note("realloc", layout, unsafe { MiMalloc.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The caller's promises are passed on.
        unsafe { MiMalloc.dealloc(note("dealloc", layout, block), layout) }
    }
}

#[global_allocator]
static ALLOC: Allocator<Noting> = Allocator::new(Noting);

fn all_four_calls() {
    let sized = |size| Layout::from_size_align(size, ALIGN).unwrap();
    // SAFETY: Each block is used with the layout that it has at the time.
    unsafe {
        let block = ALLOC.alloc(sized(10));
        assert_eq!(LAST.get(), ("alloc", 10, block.addr()));
        let block = ALLOC.realloc(block, sized(10), 900);
        assert_eq!(LAST.get(), ("realloc", 10, block.addr()));
        ALLOC.dealloc(block, sized(900));
        assert_eq!(LAST.get(), ("dealloc", 900, block.addr()));
        let block = ALLOC.alloc_zeroed(sized(20));
        assert_eq!(LAST.get(), ("alloc_zeroed", 20, block.addr()));
        ALLOC.dealloc(block, sized(20));
    }
}

#[test]
fn all_four_methods_are_forwarded_whether_recording_or_not() {
    all_four_calls();
    let ((), report) = measure(all_four_calls);
    assert_eq!((report.allocations(), report.bytes(), report.frees()), (3, 930, 2));
}

#[test]
fn a_zeroed_gigabyte_stays_non_resident() {
    let layout = Layout::from_size_align(1 << 30, 1).unwrap();
    let system = Allocator::new(System);
    // SAFETY: The block is freed with its layout.
    let (resident, report) = measure(|| unsafe {
        let block = black_box(system.alloc_zeroed(layout));
        let resident = stackspy::unrecorded(support::anonymous_bytes);
        system.dealloc(block, layout);
        resident
    });
    assert_eq!(report.bytes(), 1 << 30);
    assert!(resident < 1 << 29);
}

#[test]
fn the_inner_allocator_gets_none_of_the_profilers_own_blocks() {
    // The first scope of a process allocates once, to see whose allocator is installed.
    drop(measure(|| ()));
    let before = CALLS.get();
    let spy = stackspy::AllocSpy::builder().live(true).start().unwrap();
    (0..6).for_each(|_| drop(black_box(Box::new(0u8))));
    let report = spy.close().unwrap();
    assert_eq!(report.contexts().len(), 1);
    drop(report);
    assert_eq!(CALLS.get() - before, 12);
}
