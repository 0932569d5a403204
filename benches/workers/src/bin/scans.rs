//! Scans a heap of some shape and number of blocks. It prints the milliseconds of the pause at the peak,
//! the seconds of a scan for a report, and the bytes that the scan takes.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use stackspy_workloads::serve::RESULT;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

struct Item(#[expect(dead_code, reason = "it only holds")] Option<Box<Item>>);

/// The private bytes of the largest child, which is the copy that is scanned.
fn bytes_of_copy() -> u64 {
    let threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let children = String::from_iter(
        threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()),
    );
    let bytes = |child: &str| {
        let sums = std::fs::read_to_string(format!("/proc/{child}/smaps_rollup")).ok()?;
        Some(
            sums.split("Private_Dirty:").nth(1)?.split_whitespace().next()?.parse::<u64>().ok()?
                << 10,
        )
    };
    children.split_whitespace().filter_map(bytes).max().unwrap_or(0)
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let count: usize = arguments[1].parse().unwrap();
    let spy = stackspy::AllocSpy::builder().holders(true).start().unwrap();
    let (mut list, mut texts) = (Item(None), Vec::new());
    match arguments[0].as_str() {
        "list" => list = (0..count).fold(list, |rest, _| Item(Some(Box::new(rest)))),
        "pages" => texts.extend((0..count).map(|_| vec![1u8; 4096])),
        _ => {
            texts.extend((0..count).map(|number| vec![1u8; 8 + number % 32]));
            (0..count)
                .for_each(|at| texts.swap(at, at.wrapping_mul(0x9e37_79b9_7f4a_7c15) % count));
        }
    }
    let alive = spy.snapshot().unwrap().live_bytes().unwrap() as usize;
    // The copy is made at the free that ends a new peak.
    let last = black_box(Vec::<u8>::with_capacity(alive / 32 + (64 << 10)));
    let began = Instant::now();
    drop(last);
    println!("{RESULT}{}", began.elapsed().as_secs_f64() * 1e3);
    spy.snapshot();

    let began = Instant::now();
    assert_eq!(spy.snapshot().unwrap().lost_bytes(), Some(0));
    println!("{RESULT}{}", began.elapsed().as_secs_f64());

    let (is_done, mut most) = (AtomicBool::new(false), 0);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Relaxed) {
                most = most.max(bytes_of_copy());
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        spy.snapshot();
        is_done.store(true, Relaxed);
    });
    println!("{RESULT}{most}");
    black_box((&list, &texts));
    std::process::exit(0);
}
