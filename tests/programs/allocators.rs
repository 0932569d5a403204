//! Does the same work on whichever allocator a `--cfg` names. With `line`, stackspy's is around it.

use std::hint::black_box;

#[cfg(not(any(mimalloc, jemalloc, arena)))]
use std::alloc::System as Inner;

#[cfg(mimalloc)]
use mimalloc::MiMalloc as Inner;
#[cfg(jemalloc)]
use tikv_jemallocator::Jemalloc as Inner;

#[cfg(any(line, tracked))]
#[global_allocator]
static ALLOC: stackspy::Allocator<Inner> = stackspy::Allocator::new(Inner);
#[cfg(not(any(line, tracked)))]
#[global_allocator]
static ALLOC: Inner = Inner;

#[cfg(tracked)]
stackspy::track_malloc!();

/// An allocator that is written in Rust, and never calls `malloc`.
#[cfg(arena)]
struct Inner;

// SAFETY: Each block is a part of the arena that is handed out once.
#[cfg(arena)]
unsafe impl std::alloc::GlobalAlloc for Inner {
    unsafe fn alloc(&self, layout: std::alloc::Layout) -> *mut u8 {
        use std::sync::atomic::{AtomicUsize, Ordering};
        static mut ARENA: [u8; 1 << 22] = [0; 1 << 22];
        static USED: AtomicUsize = AtomicUsize::new(0);
        let used = USED.fetch_add(layout.size() + layout.align(), Ordering::Relaxed);
        (&raw mut ARENA)
            .cast::<u8>()
            .map_addr(|start| (start + used).next_multiple_of(layout.align()))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: std::alloc::Layout) {}
}

#[repr(align(4096))]
struct Page(#[allow(dead_code)] u8);

#[inline(never)]
fn work() {
    let mut numbers = Vec::new();
    (0..1000u64).for_each(|number| numbers.push(Box::new(number)));
    black_box((vec![0u8; 100_000], vec![0u64; 2], Box::new(Page(0))));
    let mut pages = black_box(vec![Page(1)]);
    pages.push(Page(2));
    black_box((numbers, pages)).0.leak();
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        #[cfg(any(line, tracked))]
        Some("measure") => assert_eq!(stackspy::measure(work).1.allocations(), 1014),
        Some("thread") => std::thread::spawn(work).join().unwrap(),
        #[cfg(unknown)]
        Some("unknown") => {
            unsafe extern "C" {
                fn mi_strdup(text: *const std::ffi::c_char) -> *mut u8;
            }
            // SAFETY: The argument is a C string.
            black_box(unsafe { mi_strdup(c"text".as_ptr()) });
        }
        _ => work(),
    }
}
