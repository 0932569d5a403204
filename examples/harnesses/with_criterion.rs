//! One profile for each benchmark of criterion: `cargo bench --bench with_criterion`, in this
//! folder.

mod profile;
mod words;

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};

/// Use this in place of `criterion.bench_function(name, |bencher| bencher.iter(work))`.
fn bench<T>(criterion: &mut Criterion, name: &str, mut work: impl FnMut() -> T) {
    // A filter on the command line may leave it out.
    let mut has_run = false;
    criterion.bench_function(name, |bencher| {
        has_run = true;
        bencher.iter(&mut work);
    });
    if has_run {
        profile::profile("criterion", name, work);
    }
}

fn benchmarks(criterion: &mut Criterion) {
    bench(criterion, "split", || words::split(black_box(words::TEXT)));
    let words = words::split(words::TEXT);
    bench(criterion, "join", || words::join(black_box(&words)));
}

criterion_group!(all, benchmarks);
criterion_main!(all);
