//! Allocates before, during and after `main`, and ends in the way that its argument names.

use std::hint::black_box;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn measure_one(when: &str) {
    let (_, report) = stackspy::measure(|| black_box(vec![0u8; 77]));
    println!("{when}: {} of {}", report.allocations(), report.bytes());
}

#[used]
#[unsafe(link_section = ".init_array")]
static EARLY: extern "C" fn() = {
    extern "C" fn early() {
        measure_one("before main");
    }
    early
};

#[used]
#[unsafe(link_section = ".fini_array")]
static LATE: extern "C" fn() = {
    extern "C" fn late() {
        measure_one("after main");
    }
    late
};

#[inline(never)]
fn big_block() {
    black_box(vec![1u8; 64 << 20]);
}

fn main() {
    big_block();
    let (running, is_running) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let _held_for_good = std::io::stderr().lock();
        running.send(()).unwrap();
        loop {
            black_box(Box::new(0u8));
            std::thread::yield_now();
        }
    });
    is_running.recv().unwrap();
    match std::env::args().nth(1).as_deref() {
        Some("exit") => std::process::exit(7),
        Some("panic") => std::panic::resume_unwind(Box::new(())),
        _ => {}
    }
}
