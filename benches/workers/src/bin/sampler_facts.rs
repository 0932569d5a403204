//! Prints how true and how costly the sampler is, for the fact that the argument names.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use libc::{CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID};
use stackspy::{Clock, CpuSampler, Metric, Profile};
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

/// Each level is a function of its own, so that each frame needs another rule.
#[inline(never)]
fn level<const NUMBER: usize>() {
    match black_box(&LEVELS).get(NUMBER + 1) {
        Some(next) => next(),
        None => repeat_for(2.0, || spin(100_000)),
    }
    black_box(NUMBER);
}

macro_rules! levels {
    ($($number:literal)*) => { [$(level::<$number>),*] };
}

static LEVELS: [fn(); 32] =
    levels!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
static TIMES_HANDLER: AtomicBool = AtomicBool::new(false);
static SAMPLERS_HANDLER: AtomicUsize = AtomicUsize::new(0);
static NANOSECONDS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; _];
static SAMPLES: AtomicUsize = AtomicUsize::new(0);

extern "C" fn timed(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: This is the handler that the sampler installed, and the kernel's `info` is valid.
    let (handler, is_scheduler_tick) = unsafe {
        let handler = std::mem::transmute::<usize, Handler>(SAMPLERS_HANDLER.load(Relaxed));
        (handler, (*info).si_code == libc::SI_TIMER)
    };
    let began = Instant::now();
    handler(signal, info, context);
    let nanoseconds = began.elapsed().as_nanos() as u64;
    // Most scheduler ticks walk nothing, and would flatter the mean.
    if !is_scheduler_tick {
        NANOSECONDS[SAMPLES.fetch_add(1, Relaxed)].store(nanoseconds, Relaxed);
    }
}

/// Takes the place of libc's, to put [`timed`] around the sampler's handler without its knowing.
///
/// # Safety
/// As for libc's.
#[unsafe(no_mangle)]
unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    unsafe extern "C" {
        fn __sigaction(_: c_int, _: *const libc::sigaction, _: *mut libc::sigaction) -> c_int;
    }
    // SAFETY: The caller vouches for the pointers.
    unsafe {
        if signal != libc::SIGURG || !TIMES_HANDLER.load(Relaxed) {
            return __sigaction(signal, new, old);
        }
        let wrapped = new.as_ref().map(|&action| {
            SAMPLERS_HANDLER.store(action.sa_sigaction, Relaxed);
            libc::sigaction { sa_sigaction: timed as Handler as usize, ..action }
        });
        let result = __sigaction(signal, wrapped.as_ref().map_or(new, |action| action), old);
        if let Some(old) = old.as_mut().filter(|old| old.sa_sigaction == timed as Handler as usize)
        {
            old.sa_sigaction = SAMPLERS_HANDLER.load(Relaxed);
        }
        result
    }
}

/// The mean and the median microseconds in the handler.
fn handler_time() -> Vec<f64> {
    TIMES_HANDLER.store(true, Relaxed);
    let _sampler = CpuSampler::builder().stack_limit(32).start().unwrap();
    level::<0>();
    let taken = &NANOSECONDS[..SAMPLES.load(Relaxed)];
    let mut times: Vec<_> = taken.iter().map(|time| time.load(Relaxed) as f64 / 1e3).collect();
    times.sort_by(f64::total_cmp);
    vec![times.iter().sum::<f64>() / times.len() as f64, times[times.len() / 2]]
}

#[inline(never)]
fn short_life() {
    while seconds_on(CLOCK_THREAD_CPUTIME_ID) < 0.0025 {
        spin(50_000);
    }
    black_box(());
}

/// The percentage of the time of 2.5 ms threads that is placed, with this many alive at once.
fn short_threads(at_once: usize) -> f64 {
    let sampler = CpuSampler::builder().start().unwrap();
    for _ in 0..800 / at_once {
        std::thread::scope(|threads| (0..at_once).for_each(|_| drop(threads.spawn(short_life))));
    }
    let profile = sampler.close();
    percent(&profile, "::short_life") * profile.total(Metric::Nanoseconds) as f64 / 2e9
}

/// The percentage of a processor that samplers take in three seconds beside idle threads, their
/// start included.
fn idle_cost(threads: usize, clocks: &[Clock]) -> f64 {
    let (sender, receiver) = mpsc::channel::<()>();
    let receiver = Mutex::new(receiver);
    std::thread::scope(|scope| {
        (0..threads).for_each(|_| drop(scope.spawn(|| receiver.lock().unwrap().recv())));
        std::thread::sleep(Duration::from_millis(200));
        let began = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
        let start = |&clock| CpuSampler::builder().clock(clock).start().unwrap();
        let samplers: Vec<_> = clocks.iter().map(start).collect();
        std::thread::sleep(Duration::from_secs(3));
        let seconds = seconds_on(CLOCK_PROCESS_CPUTIME_ID) - began;
        drop((samplers, sender));
        100.0 * seconds / 3.0
    })
}

fn seconds_on(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// On the wall clock: the placed time, as a percentage of the truth, and the percentage of a
/// processor that the looks take. The thread works and sleeps in turn, for 5 ms each.
fn wall() -> Vec<f64> {
    let other_threads =
        || seconds_on(CLOCK_PROCESS_CPUTIME_ID) - seconds_on(CLOCK_THREAD_CPUTIME_ID);
    let sampler = CpuSampler::builder().clock(Clock::Wall).start().unwrap();
    let (began, others) = (Instant::now(), other_threads());
    for _ in 0..300 {
        repeat_for(0.005, || spin(2000));
        std::thread::sleep(Duration::from_millis(5));
    }
    let (seconds, cost) = (began.elapsed().as_secs_f64(), other_threads() - others);
    let profile = sampler.close();
    let total = profile.total(Metric::Nanoseconds) as f64 / 1e9;
    vec![total / seconds * (100.0 - percent(&profile, "not sampled]")), 100.0 * cost / seconds]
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
        "handler" => handler_time(),
        "short" => [1, 2].map(short_threads).to_vec(),
        "idle" => vec![
            idle_cost(0, &[Clock::Cpu]),
            idle_cost(0, &[Clock::Cpu, Clock::Wall]),
            idle_cost(1000, &[Clock::Cpu]),
            idle_cost(1000, &[Clock::Wall]),
        ],
        "wall" => wall(),
        "rooted" => Workload::TUNED.map(rooted).to_vec(),
        "memory" => memory(),
        fact => panic!("no fact {fact}"),
    };
    results.iter().for_each(|result| println!("{RESULT}{result}"));
}
