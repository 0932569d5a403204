//! Programs that are hard on a scan of their heap.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use crate::common::{self, ok, show};

programs! {
    maps_and_unmaps_while_its_heap_peaks,
    watches_for_children_while_its_heap_peaks,
    has_blocks_that_cannot_be_read_or_copied,
    peaks_with_little_address_space_left,
}

const PAGE: usize = 4096;

/// Makes ever higher peaks, and calls `between` after each.
fn peaks(mut between: impl FnMut()) {
    for round in 1..12 {
        drop(black_box(Vec::from_iter((0..20 << (round / 2)).map(|_| vec![1u8; 1000 * round]))));
        between();
    }
}

fn maps_and_unmaps_while_its_heap_peaks() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let churn = || {
        while !IS_DONE.load(Relaxed) {
            let (rights, flags) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let large = black_box(Vec::<usize>::with_capacity(40 << 17));
            // SAFETY: The mapping is this thread's own, from the first call to the last.
            unsafe {
                let pages = libc::mmap(ptr::null_mut(), 64 * PAGE, rights, flags, -1, 0);
                pages.cast::<*const usize>().write(large.as_ptr());
                ok(libc::mprotect(pages, 64 * PAGE, libc::PROT_NONE));
                ok(libc::munmap(pages, 64 * PAGE));
            }
            std::thread::spawn(|| black_box(vec![1u8; 100])).join().unwrap();
        }
    };
    let threads = [(); 2].map(|()| std::thread::spawn(churn));
    peaks(|| {});
    IS_DONE.store(true, Relaxed);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

fn watches_for_children_while_its_heap_peaks() {
    static EVENTS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count() {
        EVENTS.fetch_add(1, Relaxed);
    }
    extern "C" fn count_signal(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
        count();
    }
    common::handle(libc::SIGCHLD, 0, count_signal);
    // SAFETY: The handlers only count.
    ok(unsafe { libc::pthread_atfork(Some(count), Some(count), Some(count)) });
    peaks(|| {
        // A copy that had the host's descriptors would keep the pipe open.
        let (mut reader, writer) = std::io::pipe().unwrap();
        drop(writer);
        println!("{}", std::io::read_to_string(&mut reader).unwrap().len());
        // SAFETY: The status may be null.
        show("wait", unsafe { libc::waitpid(-1, ptr::null_mut(), libc::WNOHANG) });
    });
    common::work_afterwards();
    println!("{} signals and handlers", EVENTS.load(Relaxed));
}

fn has_blocks_that_cannot_be_read_or_copied() {
    #[repr(align(4096))]
    struct Page(#[expect(dead_code, reason = "it only holds")] [Option<Box<u8>>; PAGE / 8]);
    let [guarded, left_out] =
        [(); 2].map(|()| Vec::from_iter((0..100).map(|_| Page([const { None }; _]))).leak());
    // SAFETY: Each call is on whole pages of a block that is never used again.
    unsafe {
        ok(libc::mprotect(guarded.as_mut_ptr().cast(), PAGE, libc::PROT_NONE));
        ok(libc::madvise(left_out[50..].as_mut_ptr().cast(), 9 * PAGE, libc::MADV_DONTFORK));
    }
    peaks(|| {});
    black_box((guarded, left_out));
}

fn peaks_with_little_address_space_left() {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm")
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    common::set_limit(libc::RLIMIT_AS, pages * PAGE as u64 + (40 << 20));
    peaks(|| {});
}
