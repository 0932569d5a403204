//! Prints one fixed cost of stackspy, named by the argument.

use std::hint::black_box;
use std::time::Instant;

use stackspy::{AllocSpy, measure};
use stackspy_workloads::Workload;
use stackspy_workloads::serve::RESULT;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// What malloc has handed out, stackspy's tables included.
fn heap_bytes() -> f64 {
    // SAFETY: Takes nothing and cannot fail.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as f64
}

fn heap_growth(count: usize) -> f64 {
    let before = heap_bytes();
    let _blocks: Vec<_> = black_box((0..count).map(Box::new).collect());
    heap_bytes() - before
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let count = || arguments[2].parse::<usize>().unwrap();
    let result = match arguments[1].as_str() {
        "first-measure" => seconds(|| drop(measure(|| black_box(Box::new(1))))),
        "empty-measure" => {
            measure(|| ());
            seconds(|| (0..count()).for_each(|_| drop(measure(|| ())))) / count() as f64
        }
        "bytes-per-block" => {
            let plain = heap_growth(count());
            let _spy = AllocSpy::builder().live(true).start().unwrap();
            heap_growth(1);
            (heap_growth(count()) - plain) / count() as f64
        }
        "report" => {
            let work = Workload::Syn.prepare();
            let spy = AllocSpy::builder().start().unwrap();
            work();
            seconds(|| drop(black_box(spy.close().unwrap().to_string())))
        }
        cost => panic!("no cost {cost}"),
    };
    println!("{RESULT}{result}");
}
