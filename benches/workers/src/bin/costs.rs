//! Prints one fixed cost of stackspy, named by the argument.

use std::hint::black_box;
use std::time::Instant;

use stackspy::{AllocSpy, Limit, Metric, measure};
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

fn resident_bytes() -> f64 {
    // Unlike `status`, this file is exact.
    let memory = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = memory.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0
}

/// Allocates beneath one frame for each of `digits`, which picks one of four functions.
#[inline(never)]
fn descend<const DIGIT: u8>(digits: &[u8]) {
    let steps = [descend::<0>, descend::<1>, descend::<2>, descend::<3>];
    match digits.split_first() {
        Some((&digit, rest)) => steps[usize::from(digit)](rest),
        None => drop(black_box(Box::new(0))),
    }
    black_box(DIGIT);
}

/// Stacks differ in seven frames: the outermost, or else the innermost.
fn bytes_per_frame(is_shared: bool) -> f64 {
    const DEPTH: usize = 64;
    const STACKS: usize = 10_000;
    let _spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    let mut before = 0.0;
    for stack in 0..=black_box(STACKS) {
        let mut digits = [0; DEPTH];
        (0..7).for_each(|at| digits[at] = (stack >> (2 * at)) as u8 % 4);
        if is_shared {
            digits.reverse();
        }
        descend::<0>(&digits);
        // The first stack brings the thread's fixed tables.
        if stack == 0 {
            before = heap_bytes();
        }
    }
    (heap_bytes() - before) / (STACKS * DEPTH) as f64
}

/// Piles up a workload's results. Prints the memory that this takes, and the blocks.
fn heap_growth(workload: Workload, is_live: bool) {
    const ROUNDS: u64 = 40;
    stackspy_workloads::leak_results();
    let (work, mut resident) = (workload.prepare(), Vec::with_capacity(ROUNDS as usize));
    let spy = AllocSpy::builder().context_size(Limit::All).live(is_live).start().unwrap();
    for _ in 0..black_box(ROUNDS) {
        work();
        resident.push(stackspy::unrecorded(resident_bytes));
    }
    // The first round brings the stacks, and is left out.
    let blocks = spy.close().unwrap().total(Metric::LiveBlocks) / ROUNDS * (ROUNDS - 1);
    println!("{RESULT}{} {blocks}", resident[resident.len() - 1] - resident[0]);
}

/// The memory of a process in which each of many threads has done a workload once, and is still there.
fn bytes_with_many_threads(workload: Workload) -> f64 {
    const THREADS: usize = 2000;
    let (done, all_done) = std::sync::mpsc::channel();
    for _ in 0..THREADS {
        let done = done.clone();
        std::thread::spawn(move || {
            workload.prepare()();
            done.send(()).unwrap();
            loop {
                std::thread::park();
            }
        });
        all_done.recv().unwrap();
    }
    resident_bytes()
}

/// The seconds of a scope's first round of a workload, over those of a round without a scope.
fn first_pass(workload: Workload, context_size: Limit, is_live: bool) -> f64 {
    let work = workload.prepare();
    let plain = (0..5).map(|_| seconds(&work)).fold(f64::MAX, f64::min);
    let _spy = AllocSpy::builder().context_size(context_size).live(is_live).start().unwrap();
    seconds(&work) / plain
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let count = || arguments[2].parse::<usize>().unwrap();
    let workload = || Workload::named(&arguments[2]).unwrap();
    let result = match arguments[1].as_str() {
        "first-measure" => seconds(|| drop(measure(|| black_box(Box::new(1))))),
        "empty-measure" => {
            measure(|| ());
            seconds(|| (0..count()).for_each(|_| drop(measure(|| ())))) / count() as f64
        }
        "bytes-per-frame" => bytes_per_frame(arguments[2] == "shared"),
        "heap-growth" => return heap_growth(workload(), arguments[3] == "live"),
        "many-threads" => bytes_with_many_threads(workload()),
        "first-pass" => match arguments[3].as_str() {
            "context" => first_pass(workload(), Limit::AtMost(5), false),
            _ => first_pass(workload(), Limit::All, true),
        },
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
