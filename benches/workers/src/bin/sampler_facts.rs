//! Prints how true and how costly the sampler is, for the fact that the argument names.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use stackspy::{CpuSampler, Metric, Profile};
use stackspy_workloads::Workload;
use stackspy_workloads::serve::{RESULT, cpu_seconds, repeat_for, spin};

fn percent(profile: &Profile, name: &str) -> f64 {
    let rows = profile.histogram();
    let weight = rows
        .iter()
        .filter(|row| row.entry().name().ends_with(name))
        .map(|row| row.total_weight())
        .max();
    100.0 * weight.unwrap_or(0) as f64 / profile.total(Metric::Nanoseconds) as f64
}

macro_rules! parts {
    ($($name:ident $steps:literal)*) => {$(
        #[inline(never)]
        fn $name() {
            spin($steps);
            black_box($steps);
        }
    )*};
}

parts!(sixty 600_000 thirty 300_000 ten 100_000);

/// The rate and the sampled time, as percentages of the truth, and the three shares.
fn split(period: Duration, perf_events: bool) -> Vec<f64> {
    let sampler = CpuSampler::builder().period(period).perf_events(perf_events).start().unwrap();
    let began = cpu_seconds();
    repeat_for(4.0, || [sixty, thirty, ten].iter().for_each(|part| part()));
    let (seconds, profile) = (cpu_seconds() - began, sampler.close());
    let rate = 100.0 * profile.total(Metric::Samples) as f64 * period.as_secs_f64() / seconds;
    let placed = profile.total(Metric::Nanoseconds) as f64 / 1e9 / seconds
        * (100.0 - percent(&profile, "not sampled]"));
    [rate, placed]
        .into_iter()
        .chain(["::sixty", "::thirty", "::ten"].map(|name| percent(&profile, name)))
        .collect()
}

#[inline(never)]
fn beneath(frames: u32) {
    if frames == 0 {
        repeat_for(2.0, || spin(100_000))
    } else {
        beneath(frames - 1)
    }
    black_box(());
}

/// The mean microseconds in the handler, timed from a handler around it.
fn handler_time() -> f64 {
    type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    static INNER: AtomicUsize = AtomicUsize::new(0);
    static SUMS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    extern "C" fn timed(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
        let began = Instant::now();
        // SAFETY: This is the handler that was installed before.
        (unsafe { std::mem::transmute::<usize, Handler>(INNER.load(Relaxed)) })(
            signal, info, context,
        );
        SUMS[0].fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        SUMS[1].fetch_add(1, Relaxed);
    }
    let _sampler = CpuSampler::builder().stack_limit(32).start().unwrap();
    // SAFETY: Swaps in a handler of the same type, with the same flags.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTRAP, std::ptr::null(), &mut action);
        INNER.store(action.sa_sigaction, Relaxed);
        action.sa_sigaction = timed as Handler as usize;
        libc::sigaction(libc::SIGTRAP, &action, std::ptr::null_mut());
    }
    beneath(32);
    SUMS[0].load(Relaxed) as f64 / SUMS[1].load(Relaxed) as f64 / 1e3
}

/// The percentage of sampled time whose stacks reach the thread's first frame.
fn rooted(workload: Workload) -> f64 {
    let (work, sampler) = (workload.prepare(), CpuSampler::builder().start().unwrap());
    repeat_for(2.0, work);
    let profile = sampler.close();
    let root = profile
        .call_tree()
        .iter()
        .find(|row| row.entry().name() == "_start")
        .map_or(0, |row| row.total_weight());
    1e4 * root as f64
        / profile.total(Metric::Nanoseconds) as f64
        / (100.0 - percent(&profile, "not sampled]"))
}

/// The KiB that malloc has handed out after one second at 10 kHz, and after five.
fn memory() -> Vec<f64> {
    let _sampler = CpuSampler::builder().period(Duration::from_micros(100)).start().unwrap();
    let after = |seconds| {
        repeat_for(seconds, sixty);
        // SAFETY: Takes nothing and cannot fail.
        let heap = unsafe { libc::mallinfo2() };
        (heap.uordblks + heap.hblkhd) as f64 / 1024.0
    };
    vec![after(1.0), after(4.0)]
}

fn main() {
    let results = match std::env::args().nth(1).unwrap().as_str() {
        "1kHz" => split(Duration::from_millis(1), true),
        "10kHz" => split(Duration::from_micros(100), true),
        "timers" => split(Duration::from_millis(1), false),
        "handler" => vec![handler_time()],
        "rooted" => Workload::TUNED.map(rooted).to_vec(),
        "memory" => memory(),
        fact => panic!("no fact {fact}"),
    };
    results.iter().for_each(|result| println!("{RESULT}{result}"));
}
