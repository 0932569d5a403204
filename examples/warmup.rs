//! Repeats a Mini program while a background thread compiles it, and tells the repetitions that
//! met a compilation from the quiet ones.
//!
//! ```text
//! cargo run --release --example warmup [FILE.csv]
//! ```

#[path = "language/mini/mod.rs"]
pub mod mini;

use mini::{Compile, Machine, Options, Program};
use stackspy::RepetitionRecorder;
use stackspy::probe::Engine;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// A program whose functions get hot in different repetitions.
const BENCHMARK: &str = "
    fn square(x) { return x * x; }
    fn row(n) { let sum = 0; while n > 0 { sum = sum + square(n) % 7; n = n - 1; } return sum; }
    fn table(n) { let sum = 0; while n > 0 { sum = sum + row(100); n = n - 1; } return sum; }
    return table(250);
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let engine = Engine::new();
    let options = Options { compile: Compile::InBackground, ..Options::new(&engine) };
    let mut machine = Machine::new(&Program::load("benchmark.mini", BENCHMARK, options)?);
    let recorder = RepetitionRecorder::new("table", &engine, 20);
    for _ in 0..20 {
        recorder.record(|| machine.run())?;
    }
    for (number, repetition) in (1..).zip(recorder.repetitions()) {
        let tag = if repetition.compilations() > 0 { "  compiling" } else { "" };
        println!("{number:>2}  {:>8.2?}{tag}", repetition.wall_time());
    }
    println!("\n{}\n{recorder}", engine.compilations().log());
    std::env::args_os().nth(1).map_or(Ok(()), |path| Ok(recorder.save(path)?))
}
