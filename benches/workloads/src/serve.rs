//! The worker's side of the benchmark: one timed round for each line of input.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::Instant;

use crate::Workload;

/// Starts each line that carries a result, since tools such as heaptrack print lines too.
pub const RESULT: &str = "result ";

/// Runs `work` once for each line on stdin, and prints how many nanoseconds it took.
pub fn serve_rounds(mut work: impl FnMut()) {
    for _ in std::io::stdin().lines() {
        let began = Instant::now();
        work();
        println!("{RESULT}{}", began.elapsed().as_nanos());
    }
}

/// Unoptimised, Rhai needs more than the default.
const STACK_BYTES: usize = 64 << 20;

/// Serves the workload that the first argument names, while what `start` returns is alive.
/// `start` gets the second argument. With the suffix `-twice`, two threads each do the work.
pub fn serve<T>(start: impl FnOnce(&str) -> T + Send) {
    let arguments: Vec<String> = std::env::args().collect();
    let run = || {
        let work = match arguments[1].strip_suffix("-twice") {
            Some(name) => on_two_threads(name),
            None => prepare(&arguments[1]),
        };
        let _profiler = start(arguments.get(2).map_or("", String::as_str));
        serve_rounds(work);
        // Nobody reads the reports, and some take long.
        std::process::exit(0);
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    std::thread::scope(|threads| drop(thread.spawn_scoped(threads, run).unwrap()));
}

fn prepare(name: &str) -> Box<dyn Fn()> {
    match name {
        "pairs" => Box::new(allocation_pairs),
        name => Workload::named(name).expect("the name of a workload").prepare(),
    }
}

fn on_two_threads(name: &str) -> Box<dyn Fn()> {
    static TOGETHER: Barrier = Barrier::new(2);
    let in_step = |work: Box<dyn Fn()>| {
        move || {
            TOGETHER.wait();
            work();
            TOGETHER.wait();
        }
    };
    let (second, thread) = (name.to_owned(), std::thread::Builder::new().stack_size(STACK_BYTES));
    let serve_second = move || {
        let round = in_step(prepare(&second));
        loop {
            round();
        }
    };
    thread.spawn(serve_second).unwrap();
    Box::new(in_step(prepare(name)))
}

/// How many blocks the `pairs` work allocates and frees.
pub const PAIRS: u64 = 1_000_000;

/// How many messages two tasks pass in a round.
pub const MESSAGES: u64 = 100_000;

fn allocation_pairs() {
    for _ in 0..PAIRS {
        drop(black_box(Box::<u64>::new_uninit()));
    }
}

/// Computes in user mode.
#[inline(never)]
pub fn spin(steps: u64) {
    for step in 0..steps {
        black_box(step);
    }
}

/// The CPU time of the process.
pub fn cpu_seconds() -> f64 {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let nanoseconds = |thread: std::fs::DirEntry| {
        let line = std::fs::read_to_string(thread.path().join("schedstat")).unwrap();
        line.split(' ').next().unwrap().parse::<f64>().unwrap()
    };
    threads.flatten().map(nanoseconds).sum::<f64>() / 1e9
}

/// Repeats `work` for this many seconds.
pub fn repeat_for(seconds: f64, work: impl Fn()) {
    let began = Instant::now();
    while began.elapsed().as_secs_f64() < seconds {
        work();
    }
}
