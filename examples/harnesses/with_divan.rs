//! One profile for each benchmark of divan: `cargo bench --bench with_divan`, in this folder.

mod profile;
mod words;

use divan::{Bencher, black_box};

/// Use this in place of `bencher.bench_local(work)`.
fn bench<T>(bencher: Bencher, name: &str, mut work: impl FnMut() -> T) {
    bencher.bench_local(&mut work);
    profile::profile("divan", name, work);
}

#[divan::bench]
fn split(bencher: Bencher) {
    bench(bencher, "split", || words::split(black_box(words::TEXT)));
}

#[divan::bench]
fn join(bencher: Bencher) {
    let words = words::split(words::TEXT);
    bench(bencher, "join", || words::join(black_box(&words)));
}

fn main() {
    divan::main();
}
