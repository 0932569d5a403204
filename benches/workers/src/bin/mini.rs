//! The example language, built with and without its guest frames and probes.
#![allow(dead_code, clippy::duplicate_mod, reason = "each build uses a part of the same sources")]

use std::hint::black_box;

use stackspy::guest::GuestFrame;
use stackspy::probe::Engine;
use stackspy::{AllocSpy, CpuSampler, CpuTracer, Limit, Metric, SourceFilter, Tag};
use stackspy_workloads::serve::{PAIRS, RESULT, repeat_for, serve_rounds};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

macro_rules! build {
    ($name:ident, frames: $frames:literal, probes: $probes:literal) => {
        #[path = "../../../../examples/language/mini"]
        mod $name {
            mod builtins;
            mod compiler;
            mod interpreter;
            mod lexer;
            mod machine;
            mod parser;
            mod program;
            mod syntax;
            mod value;

            use machine::Machine;
            use program::{Compile, Options, Program};
            use value::{Error, Value};

            const PUSHES_FRAMES: bool = $frames;
            const CHECKS_PROBES: bool = $probes;

            pub fn load(source: &str, compiles: bool) -> Box<dyn Fn() + Sync> {
                let compile = if compiles { Compile::WhenHot } else { Compile::Never };
                let options =
                    Options { compile, hot_call: 1, ..Options::new(super::Engine::global()) };
                let program = Program::load("bench.mini", source, options).unwrap();
                Box::new(move || drop(Machine::new(&program).run().unwrap()))
            }
        }
    };
}

build!(bare, frames: false, probes: false);
build!(framed, frames: true, probes: false);
build!(probed, frames: true, probes: true);

const FIB: &str = "fn fib(n) { if n < 2 { return n; } return fib(n - 1) + fib(n - 2); } fib(22);";
/// The part of the example script that allocates.
const TREES: &str = "
    fn tree(depth) { if depth == 0 { return []; } return [tree(depth - 1), tree(depth - 1)]; }
    tree(12);";
const SPLIT: &str = "fn spin(n) { while n > 0 { n = n - 1; } }
    fn sixty() { spin(6000); } fn thirty() { spin(3000); } fn ten() { spin(1000); }
    sixty(); thirty(); ten();";

#[inline(never)]
fn call<const PUSHES: bool>(frame: GuestFrame) {
    let _frame = if PUSHES { Some(frame.enter()) } else { None };
    black_box::<fn()>(|| ())();
    // Keeps that call from becoming a jump in one of the two.
    black_box(());
}

fn split(compiles: bool) {
    let (run, sampler) = (probed::load(SPLIT, compiles), CpuSampler::builder().start().unwrap());
    repeat_for(3.0, run);
    let profile = sampler.close();
    for name in ["sixty", "thirty", "ten"] {
        let weight = profile
            .histogram()
            .iter()
            .find(|row| row.entry().name() == name)
            .map_or(0, |row| row.total_weight());
        println!("{RESULT}{}", 100.0 * weight as f64 / profile.total(Metric::Nanoseconds) as f64);
    }
}

fn main() {
    let has = |word: &str| std::env::args().any(|argument| argument == word);
    let (frame, compiles) = (GuestFrame::new("f", None), has("compiled"));
    if let Some(tag) = [Tag::ROOT, Tag::STATEMENT].into_iter().find(|tag| has(tag.name())) {
        let tracer = CpuTracer::find(Engine::global());
        tracer.set_filter(SourceFilter::new().tag(tag)).unwrap();
        tracer.set_collecting(true);
    }
    let run: Box<dyn Fn() + Sync> = match std::env::args().nth(1).unwrap().as_str() {
        "split" => return split(compiles),
        "calls" => Box::new(move || (0..PAIRS).for_each(|_| call::<false>(black_box(frame)))),
        "pushes" => Box::new(move || (0..PAIRS).for_each(|_| call::<true>(black_box(frame)))),
        "bare" => bare::load(FIB, compiles),
        "trees" => framed::load(TREES, compiles),
        "framed" => framed::load(FIB, compiles),
        _ => probed::load(FIB, compiles),
    };
    let spy = AllocSpy::builder().context_size(if has("whole") { Limit::All } else { 5.into() });
    let _spy = (has("context") || has("whole")).then(|| spy.start().unwrap());
    let threads = 1 + usize::from(has("two-threads"));
    serve_rounds(|| {
        std::thread::scope(|scope| {
            (1..threads).for_each(|_| drop(scope.spawn(&run)));
            run();
        });
    });
}
