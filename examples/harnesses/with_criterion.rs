//! Benchmarks for criterion, with nothing of stackspy's in them: `cargo stackspy bench`, in this folder.

mod words;

use std::hint::black_box;

use criterion::{BatchSize, BenchmarkId, Criterion, criterion_group, criterion_main};

fn benchmarks(criterion: &mut Criterion) {
    criterion
        .bench_function("split", |bencher| bencher.iter(|| words::split(black_box(words::TEXT))));
    let mut group = criterion.benchmark_group("join");
    for count in [2, 9] {
        group.bench_function(BenchmarkId::new("words", count), |bencher| {
            let setup = || words::split(words::TEXT);
            bencher.iter_batched_ref(
                setup,
                |words| words::join(&words[..count]),
                BatchSize::SmallInput,
            );
        });
    }
    group.finish();
}

criterion_group!(all, benchmarks);
criterion_main!(all);
