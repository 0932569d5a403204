//! Mini: integers, strings, lists and functions, with an interpreter and a compiler.
//!
//! To see how it uses stackspy, read `program.rs` (names, probers and compilation events), then
//! `machine.rs` (frames and probes at run time). The other files are an ordinary interpreter.
#![allow(missing_docs, reason = "public only so that each example and test may use just a part")]

pub mod builtins;
mod compiler;
mod interpreter;
mod lexer;
mod machine;
mod parser;
mod program;
pub mod syntax;
mod value;

use std::process::ExitCode;

pub use machine::Machine;
pub use program::{Compile, Options, Program};
pub use value::{Error, Value};

/// The benchmarks build Mini with these off, to see what they cost.
const PUSHES_FRAMES: bool = true;
const CHECKS_PROBES: bool = true;

/// Gives `run` the name and text of the file on the command line, or of the default program.
pub fn run_file(run: impl FnOnce(&str, &str) -> Result<(), Error>) -> ExitCode {
    let outcome = match std::env::args_os().nth(1).map(std::path::PathBuf::from) {
        None => run("examples/language/default.mini", include_str!("../default.mini")),
        Some(path) => match std::fs::read_to_string(&path) {
            Ok(text) => run(&path.to_string_lossy(), &text),
            Err(cause) => Err(Error::new(format!("cannot read {}: {cause}", path.display()))),
        },
    };
    outcome
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
