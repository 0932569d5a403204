//! Prints the context of one allocation, a frame to a line, and then the report.

use std::hint::black_box;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

#[inline(always)]
fn inlined_twice(numbers: &mut Vec<u32>) {
    numbers.push(black_box(1));
}

#[inline(always)]
fn inlined_once(numbers: &mut Vec<u32>) {
    inlined_twice(numbers);
}

#[inline(never)]
fn physical() {
    let mut numbers = black_box(Vec::new());
    inlined_once(&mut numbers);
    black_box(numbers);
}

#[inline(never)]
fn outer() {
    physical();
    black_box(());
}

fn main() {
    let ((), report) = stackspy::measure(outer);
    assert_eq!((report.allocations(), report.bytes()), (1, 16));
    println!("{}", report.contexts()[0].call());
    for frame in report.contexts()[0].frames() {
        println!("{}{}", frame.name(), if frame.is_inlined() { " inlined" } else { "" });
    }
    eprintln!("{report}");
}
