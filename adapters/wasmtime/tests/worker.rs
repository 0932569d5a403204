//! The program that the benchmark times. The arguments name a workload and a mode.

use std::time::{Duration, Instant};

use guests::{Guest, in_host};
use stackspy::{AllocSpy, CpuSampler, Profile};
use wasmtime::{Config, Engine, GuestProfiler, Module, UpdateDeadline};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

const PERIOD: Duration = Duration::from_millis(1);
const STEPS: u32 = 500_000;

type Profiled = Guest<Option<GuestProfiler>>;

fn print_results(results: &[f64]) {
    println!("result {}", results.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
}

/// Has wasmtime's own profiler sample at each epoch, as its documentation says.
fn start_guest_profiler(module: &Module, guest: &mut Profiled) {
    let engine = module.engine().clone();
    let modules = [("split".to_owned(), module.clone())];
    *guest.store.data_mut() = Some(GuestProfiler::new(&engine, "split", PERIOD, modules).unwrap());
    guest.store.set_epoch_deadline(1);
    guest.store.epoch_deadline_callback(|mut store| {
        let mut profiler = store.data_mut().take().unwrap();
        profiler.sample(&store, Duration::ZERO);
        *store.data_mut() = Some(profiler);
        Ok(UpdateDeadline::Continue(1))
    });
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(PERIOD);
            engine.increment_epoch();
        }
    });
}

/// The percentages of its samples in `heavy`, `light` and any other function.
fn split_by_guest_profiler(profiler: GuestProfiler) -> [f64; 3] {
    let mut json = Vec::new();
    profiler.finish(&mut json).unwrap();
    let profile: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let thread = &profile["threads"][0];
    let follow = |index: &serde_json::Value, table: &str, column: &str| {
        thread[table][column][index.as_u64().unwrap() as usize].clone()
    };
    let (stacks, mut counts) = (thread["samples"]["stack"].as_array().unwrap(), [0.0; 3]);
    for stack in stacks {
        let function = follow(&follow(stack, "stackTable", "frame"), "frameTable", "func");
        let name = follow(&function, "funcTable", "name").as_u64().unwrap() as usize;
        let at = ["heavy", "light"].iter().position(|known| thread["stringArray"][name] == *known);
        counts[at.unwrap_or(2)] += 100.0 / stacks.len() as f64;
    }
    counts
}

fn percentage(profile: &Profile, name: &str) -> f64 {
    let rows = profile.histogram();
    let total = |name: &str| {
        let named = rows.iter().filter(|row| row.entry().name().ends_with(name));
        named.map(|row| row.total_weight()).sum::<u64>() as f64
    };
    let placed = profile.total(stackspy::Metric::Nanoseconds) as f64 - total("[time not sampled]");
    100.0 * total(name) / placed
}

fn main() {
    let [_, workload, mode] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("two words")
    };
    let mode = mode.as_str();
    let engine = Engine::new(Config::new().epoch_interruption(mode.starts_with("wasmtime")));
    let module = Module::new(&engine.unwrap(), guests::SPLIT).unwrap();
    let mut guest = match workload.as_str() {
        "split" | "calls" => Profiled::new(&module, |_, steps| in_host(steps)),
        _ => Profiled::new(&module, |_, _| drop(std::hint::black_box(Box::new(0u64)))),
    };
    let is_attached = !matches!(mode, "plain" | "wasmtime" | "wasmtime-shares" | "unattached-cpu");
    let _attached = is_attached.then(|| stackspy_wasmtime::attach(&module).unwrap());
    if mode.starts_with("wasmtime") {
        start_guest_profiler(&module, &mut guest);
    }
    let samples = matches!(mode, "cpu" | "unattached-cpu" | "shares");
    let sampler = samples.then(|| CpuSampler::builder().period(PERIOD).start().unwrap());
    let _spy = (mode == "alloc").then(|| AllocSpy::builder().start().unwrap());
    let mut round = || match workload.as_str() {
        "split" => guest.call("split", STEPS),
        "calls" => guest.call("calls", 20),
        // Both allocate 2^17 times. A depth of N has 2^N stacks.
        "few-stacks" => (0..1 << 11).for_each(|_| guest.call("calls", 6)),
        _ => guest.call("calls", 17),
    };
    if !mode.ends_with("shares") {
        for _ in std::io::stdin().lines() {
            let began = Instant::now();
            round();
            print_results(&[began.elapsed().as_nanos() as f64]);
        }
        return;
    }
    let began = Instant::now();
    while began.elapsed().as_secs() < 4 {
        round();
    }
    match (sampler.map(CpuSampler::close), guest.store.into_data()) {
        (Some(profile), _) => {
            let names = ["heavy", "light", "::in_host", "[callers unknown]"];
            print_results(&names.map(|name| percentage(&profile, name)));
        }
        (None, profiler) => print_results(&split_by_guest_profiler(profiler.unwrap())),
    }
}
