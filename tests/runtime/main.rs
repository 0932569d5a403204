//! Guest stacks, probes, the tracer and compilation events, mostly on the example language.
#![cfg(target_os = "linux")]

#[path = "../../examples/language/mini/mod.rs"]
pub mod mini;
#[path = "../support/mod.rs"]
pub mod support;

mod adapters;
mod compilations;
mod deferred;
#[cfg(all(target_arch = "x86_64", not(feature = "__portable")))]
mod each_instruction;
#[cfg(not(feature = "__portable"))]
mod fibers;
#[cfg(not(feature = "__portable"))]
mod generated;
mod language;
mod probes;
mod pushed;
#[cfg(not(feature = "__portable"))]
mod sampled;
mod tracer;

use mini::builtins::Builtin;
use mini::{Compile, Machine, Options, Program};
use stackspy::StackTraceEntry;
use stackspy::probe::Engine;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

const FIB: &str = "fn fib(n) {
    if n < 2 {
        return n;
    }
    return fib(n - 1) + fib(n - 2);
}
fn unused() {
    throw 1;
}
";

/// In tier 1, each function is compiled at its first call, which is still interpreted.
fn options(engine: &Engine, tier: u8) -> Options {
    Options {
        compile: if tier == 0 { Compile::Never } else { Compile::WhenHot },
        hot_call: 1,
        ..Options::new(engine)
    }
}

fn machine_in(engine: &Engine, source: &str, tier: u8) -> Machine {
    Machine::new(&Program::load("test.mini", source, options(engine, tier)).unwrap())
}

fn machine_with(source: &str, tier: u8, builtins: impl IntoIterator<Item = Builtin>) -> Machine {
    let mut options = options(&Engine::new(), tier);
    options.builtins.extend(builtins);
    Machine::new(&Program::load("test.mini", source, options).unwrap())
}

/// The [`names`] of those frames that are guests, notes, or functions of this module.
#[cfg(not(feature = "__portable"))]
fn names_in(module: &str, frames: &[StackTraceEntry]) -> String {
    let is_kept = |frame: &&StackTraceEntry| {
        let own = frame.name().strip_prefix(module).and_then(|rest| rest.strip_prefix("::"));
        !frame.is_native() || own.is_some_and(|own| !own.contains("::"))
    };
    names(&frames.iter().filter(is_kept).cloned().collect::<Vec<_>>())
}

/// Guest names as they are, and the last segment of native ones in brackets.
fn names(frames: &[StackTraceEntry]) -> String {
    let name = |frame: &StackTraceEntry| match frame.is_native() {
        true => format!("<{}>", frame.name().rsplit("::").next().unwrap()),
        false => frame.name().to_owned(),
    };
    frames.iter().map(name).collect::<Vec<_>>().join(" ")
}
