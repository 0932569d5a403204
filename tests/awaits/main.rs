//! `STACKSPY=async` on tokio, hyper and smol's parts. `.ci/run` runs this unoptimised and optimised.
#![expect(clippy::unit_arg, reason = "an await is timed as the argument of a call on its line")]

mod combinators;
mod files;
mod leaves;
mod polls;
mod report;
mod tasks;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
