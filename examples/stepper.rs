//! Steps through a Mini program a statement at a time, with a tag trap.
//!
//! ```text
//! cargo run --example stepper [FILE.mini]
//! ```
//!
//! Enter takes a step. `c`, or the end of the input, lets the program run on.

#[path = "language/mini/mod.rs"]
pub mod mini;

use std::process::ExitCode;

use mini::{Machine, Options, Program};
use stackspy::Tag;
use stackspy::probe::{Engine, Event, Probe};

fn step(probe: &Probe, event: &Event) {
    let place = probe.section().map(ToString::to_string).unwrap_or_default();
    let locals = event.frame::<Machine>().map(Machine::locals).unwrap_or_default();
    println!("{place} in {}: {}  {locals:?}", probe.root_name(), probe.description());
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer).unwrap_or(0) == 0 || answer.trim() == "c" {
        Engine::global().clear_tag_trap().expect("this is the trap");
    }
}

fn main() -> ExitCode {
    let engine = Engine::global();
    engine.set_tag_trap(Tag::STATEMENT, step).expect("there is no other trap");
    mini::run_file(|name, text| {
        Machine::new(&Program::load(name, text, Options::new(engine))?).run().map(drop)
    })
}
