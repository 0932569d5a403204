//! Runs a program in Mini, a small language that shows how a runtime uses stackspy.
//!
//! ```text
//! STACKSPY=cpu STACKSPY_VIEW=tiers cargo run --example language [FILE.mini]
//! STACKSPY=alloc,trace,compile cargo run --example language
//! ```

pub mod mini;

use std::process::ExitCode;

use mini::{Machine, Options, Program};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

fn main() -> ExitCode {
    mini::run_file(|name, text| {
        let program = Program::load(name, text, Options::new(stackspy::probe::Engine::global()))?;
        Machine::new(&program).run().map(drop)
    })
}
