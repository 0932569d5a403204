//! With `track_malloc!`, what C code allocates counts, and what Rust allocates counts once.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

pub mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::hint::black_box;
use std::ptr::null_mut;

use mimalloc::MiMalloc;
use stackspy::{AllocReport, AllocSpy, Allocator, Limit, measure};
use support::plugin::Plugin;
use support::{alone, assert_has, assert_lacks, in_child};

#[global_allocator]
static ALLOC: Allocator = Allocator::system();
stackspy::track_malloc!();

unsafe extern "C" {
    fn valloc(size: usize) -> *mut c_void;
    fn pvalloc(size: usize) -> *mut c_void;
}

fn live(work: impl FnOnce()) -> AllocReport {
    let spy = AllocSpy::builder().live(true).context_size(Limit::All).start().unwrap();
    work();
    spy.close().unwrap()
}

fn malloc(size: usize) -> *mut c_void {
    // SAFETY: Any size may be asked for.
    black_box(unsafe { libc::malloc(black_box(size)) })
}

fn free(block: *mut c_void) {
    // SAFETY: The tests pass null, or a block of the family that is alive.
    unsafe { libc::free(black_box(block)) }
}

fn realloc(block: *mut c_void, size: usize) -> *mut c_void {
    // SAFETY: As for `free`.
    black_box(unsafe { libc::realloc(black_box(block), black_box(size)) })
}

#[test]
fn each_function_of_the_family_counts_what_it_was_asked_for() {
    type Allocate = fn() -> *mut c_void;
    // SAFETY: The alignments are powers of two, and the string is a C string.
    let family: [(&str, Allocate); 10] = unsafe {
        [
            ("malloc", || malloc(6)),
            ("calloc", || libc::calloc(2, 3)),
            ("realloc", || realloc(null_mut(), 6)),
            ("reallocarray", || libc::reallocarray(null_mut(), 3, 2)),
            ("aligned_alloc", || libc::aligned_alloc(2, 6)),
            ("memalign", || libc::memalign(64, 6)),
            ("valloc", || valloc(6)),
            ("pvalloc", || pvalloc(6)),
            ("strdup", || libc::strdup(black_box(c"fives".as_ptr())).cast()),
            ("posix_memalign", || {
                let mut block = null_mut();
                assert_eq!(libc::posix_memalign(&mut block, 64, 6), 0);
                block
            }),
        ]
    };
    for (name, allocate) in family {
        let report = live(|| free([allocate(), allocate()].map(black_box)[0]));
        let counts = (report.allocations(), report.bytes(), report.frees());
        assert_eq!(counts, (2, 12, 1), "{name}");
        assert_eq!((report.peak_bytes(), report.live_bytes()), (Some(12), Some(6)), "{name}");
    }
}

#[test]
fn a_block_of_any_size_leaves_the_heap_as_it_came() {
    for size in [0, 1, 24, 25, 4096, 70_000, 1 << 20, (1 << 24) + 1, (1 << 31) - 2, 1 << 31] {
        let report = live(|| free(malloc(size)));
        assert_eq!((report.peak_bytes(), report.live_bytes()), (Some(size as u64), Some(0)));
    }
}

#[test]
fn a_resize_moves_the_block_and_a_failed_one_leaves_it() {
    let report = live(|| {
        let block = realloc(malloc(10), 5000);
        assert!(realloc(block, usize::MAX / 2).is_null() && malloc(usize::MAX / 2).is_null());
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOMEM));
        realloc(block, 300);
        assert!(realloc(malloc(7), 0).is_null());
        free(null_mut());
    });
    assert_eq!((report.allocations(), report.reallocations(), report.bytes()), (4, 2, 5317));
    assert_eq!((report.peak_bytes(), report.live_bytes()), (Some(5000), Some(300)));
}

#[test]
fn a_block_from_before_the_scope_is_not_taken_from_its_heap() {
    let earlier = [malloc(1000), malloc(1000)];
    let report = live(|| {
        free(earlier[0]);
        realloc(earlier[1], 40);
    });
    assert_eq!(report.live_bytes(), Some(40));
}

#[test]
fn a_rust_allocation_counts_once_whichever_allocator_is_inside() {
    fn check(allocator: &dyn GlobalAlloc) {
        for alignment in [8, 4096] {
            let sized = |size| Layout::from_size_align(size, alignment).unwrap();
            // SAFETY: Each block is used with the layout that it has at the time.
            let report = live(|| unsafe {
                let block = allocator.realloc(allocator.alloc(sized(10)), sized(10), 900);
                allocator.dealloc(block, sized(900));
                black_box(allocator.alloc_zeroed(sized(20)));
            });
            assert_eq!((report.allocations(), report.bytes(), report.frees()), (3, 930, 1));
            assert_eq!(report.live_bytes(), Some(20));
        }
    }
    check(&ALLOC);
    check(&Allocator::new(System));
    check(&Allocator::new(MiMalloc));
}

#[test]
fn without_the_live_heap_each_free_counts_once_too() {
    let ((), report) = measure(|| {
        free(malloc(5));
        drop(black_box(Box::new(0u8)));
    });
    assert_eq!((report.allocations(), report.bytes(), report.frees()), (2, 6, 2));
}

#[test]
fn sampled_mode_estimates_both_heaps_once() {
    const EVERY: u64 = 4096;
    let spy = AllocSpy::builder().live(true).sample_every(EVERY).start().unwrap();
    for _ in 0..50_000 {
        free(malloc(200));
        drop(black_box(Vec::<u8>::with_capacity(200)));
    }
    let report = spy.close().unwrap();
    let expected = 20_000_000;
    let tolerance = 6 * (expected * EVERY).isqrt();
    assert!(report.bytes().abs_diff(expected) < tolerance, "{report}");
    assert_eq!(report.live_bytes(), Some(0));
}

#[test]
fn stacks_run_through_the_frames_of_a_library_that_is_loaded_later() {
    extern "C" fn copy_text() {
        // SAFETY: The argument is a C string.
        free(unsafe { libc::strdup(black_box(c"a text of 23 characters".as_ptr())) }.cast());
    }
    let plugin = Plugin::new("c_function", 64);
    let report = live(|| plugin.load_and_call(copy_text));
    let names = |context: &stackspy::Context| {
        context.frames().iter().map(|frame| frame.name()).collect::<Vec<_>>().join(" ")
    };
    let copy = report.contexts().iter().find(|context| names(context).contains("copy_text"));
    let copy = copy.unwrap_or_else(|| panic!("{report}"));
    assert_eq!(copy.bytes(), 24);
    assert_has(&names(copy), " c_function ");
    assert_has(&names(copy), "stacks_run_through_the_frames");
}

#[test]
fn nothing_of_our_own_shows_on_a_new_thread() {
    let first = std::thread::spawn(|| measure(|| free(malloc(5))).1.bytes());
    assert_eq!(first.join().unwrap(), 5);
}

#[test]
fn threads_free_each_others_blocks_and_end_while_all_are_recorded() {
    alone(|| {
        let spy = AllocSpy::builder().all_threads(true).live(true).start().unwrap();
        for _ in 0..50 {
            let make = || (0..100).map(|_| malloc(10_000).expose_provenance()).collect::<Vec<_>>();
            for maker in [(); 3].map(|()| std::thread::spawn(make)) {
                let blocks = maker.join().unwrap().into_iter();
                blocks.map(std::ptr::with_exposed_provenance_mut).for_each(free);
            }
        }
        let report = spy.close().unwrap();
        assert!(report.bytes() >= 150_000_000 && report.live_bytes() < Some(10_000), "{report}");
    });
}

#[test]
fn the_report_of_the_process_holds_cs_heap_and_has_no_note_on_it() {
    #[inline(never)]
    fn fill_a_cache() {
        // SAFETY: The block has that size.
        unsafe { malloc(100 << 20).write_bytes(1, 100 << 20) };
        black_box(());
    }
    let Some(outcome) = in_child(&[("STACKSPY", "live")], fill_a_cache) else { return };
    let printed = outcome.succeeded().stderr;
    assert_has(&printed, "100.0 MiB");
    assert_has(&printed, "c_heap::");
    assert_lacks(&printed, "track_malloc");
}

#[test]
fn a_library_that_binds_deeply_frees_and_allocates_in_sight() {
    extern "C" fn give() -> *mut c_void {
        malloc(5000)
    }
    let plugin = Plugin::of(("frees.c", include_str!("programs/frees.c")), "frees", 77, &[]);
    let spy = AllocSpy::builder().live(true).start().unwrap();
    let loaded = stackspy::unrecorded(|| plugin.load(libc::RTLD_NOW | libc::RTLD_DEEPBIND));
    // SAFETY: The function has this type.
    unsafe { loaded.function::<extern "C" fn(extern "C" fn() -> *mut c_void)>()(give) };
    let report = spy.close().unwrap();
    assert_eq!((report.bytes(), report.live_bytes()), (5077, Some(77)), "{report}");
}

#[test]
#[ignore = "it needs a C++ compiler: `.ci/run slow` runs it"]
fn cpp_is_demangled_and_its_library_is_hidden() {
    extern "C" fn nothing() {}
    for flags in [["-O0", "-g0"], ["-O0", "-g"], ["-O2", "-g0"], ["-O2", "-g"]] {
        let source = ("store.cpp", include_str!("programs/store.cpp"));
        let plugin = Plugin::of(source, "fills", 0, &[flags[0], flags[1], "-lstdc++"]);
        let report = live(|| plugin.load_and_call(nothing));
        let site = report.sites().iter().find(|site| site.frame().name() == "store::Table::fill");
        let site = site.unwrap_or_else(|| panic!("{flags:?}: {report}"));
        assert_eq!((site.call(), site.allocations()), ("new", 11), "{flags:?}");
        if flags != ["-O2", "-g0"] {
            assert_has(&report.to_string(), "new (vector<long>)");
        }
    }
}
