//! Benchmarks for divan, with nothing of stackspy's in them: `cargo stackspy bench`, in this folder.

mod words;

use divan::{Bencher, black_box};

#[divan::bench]
fn split() -> Vec<String> {
    words::split(black_box(words::TEXT))
}

#[divan::bench(args = [2, 9])]
fn join(bencher: Bencher, count: usize) {
    bencher
        .with_inputs(|| words::split(words::TEXT))
        .bench_refs(|words| words::join(&words[..count]));
}

fn main() {
    divan::main();
}
