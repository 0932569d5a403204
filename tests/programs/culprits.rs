//! Prints the sites of work whose culprits are known, then a failure. Given `spin`, it takes time.

use std::hint::black_box;
use std::time::{Duration, Instant};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

#[inline(always)]
fn inlined(numbers: &mut Vec<u32>) {
    numbers.push(black_box(1));
}

#[inline(never)]
fn pushes() {
    let mut numbers = black_box(Vec::new());
    inlined(&mut numbers);
    black_box(numbers);
}

#[inline(never)]
fn formats() {
    black_box(black_box(Some(7)).map(|number| format!("number {number:20}")));
}

#[inline(never)]
fn boxes() {
    black_box(Box::new(black_box([0u8; 100])));
}

#[inline(never)]
fn uses_helper() {
    helper::allocate(8);
    black_box(());
}

#[inline(never)]
fn uses_helper_later() {
    helper::allocate(9);
    black_box(());
}

#[inline(never)]
fn spins() {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(300) {
        black_box(vec![1u8; 100_000]).clone().reverse();
    }
}

#[inline(never)]
fn has_two_closures() {
    let first = || black_box(Box::new(black_box([0u8; 300])));
    let second = || black_box(Vec::<u64>::with_capacity(black_box(100))).len();
    drop(black_box::<&dyn Fn() -> _>(&first)());
    black_box::<&dyn Fn() -> _>(&second)();
}

#[inline(never)]
fn work() {
    pushes();
    formats();
    boxes();
    uses_helper();
    black_box(());
}

fn main() {
    let has = |word: &str| std::env::args().any(|argument| argument == word);
    if has("leave") {
        std::env::set_current_dir("/").unwrap();
    }
    if has("delete") {
        std::fs::remove_file(std::env::current_exe().unwrap()).unwrap();
    }
    if has("late") {
        (0..20_000).for_each(|_| boxes());
        (0..3).for_each(|_| uses_helper());
    }
    if has("closures") {
        return has_two_closures();
    } else if has("turns") {
        (0..15_000).for_each(|_| uses_helper());
        return (0..285_000).for_each(|_| uses_helper_later());
    } else if has("spin") {
        return spins();
    } else if has("work") {
        return work();
    }
    let failure = stackspy::Budget::zero().try_check(work).unwrap_err();
    if let Some(report) = failure.report() {
        for change in stackspy::diff(&stackspy::measure(|| ()).1, report).changes() {
            println!("{} in {}", change.call(), change.function());
        }
    }
    eprintln!("{failure}");
}
