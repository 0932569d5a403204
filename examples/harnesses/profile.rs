//! Profiles a benchmark's work apart from its timing, which so stays as it is.

use std::hint::black_box;
use std::path::Path;
use std::time::{Duration, Instant};

use stackspy::{CpuSampler, Profile};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Prints what one iteration allocates and where its time goes. Saves both for `stackspy diff`.
pub fn profile<T>(harness: &str, name: &str, mut work: impl FnMut() -> T) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/profiles").join(harness);
    std::fs::create_dir_all(&folder).unwrap();
    let deliver = |profile: Profile, file: String| {
        eprintln!("\n{profile}");
        profile.save(folder.join(file)).unwrap();
    };

    let spy = stackspy::AllocSpy::builder().name(name).start().unwrap();
    let iterations = repeat_for(Duration::from_millis(50), &mut work);
    deliver(spy.close().unwrap().per_iteration(iterations), format!("{name}.json"));

    // Only Linux has the sampler.
    if let Ok(sampler) = CpuSampler::builder().name(name).all_threads(false).start() {
        let iterations = repeat_for(Duration::from_millis(500), &mut work);
        deliver(sampler.close().per_iteration(iterations), format!("{name}.cpu.json"));
    }
}

/// Returns the number of iterations. It reads the clock ever more rarely.
fn repeat_for<T>(time: Duration, work: &mut impl FnMut() -> T) -> u64 {
    let (began, mut iterations) = (Instant::now(), 0);
    while began.elapsed() < time {
        let batch = iterations / 8 + 1;
        (0..batch).for_each(|_| drop(black_box(work())));
        iterations += batch;
    }
    iterations
}
