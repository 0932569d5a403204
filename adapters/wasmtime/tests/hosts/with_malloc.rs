//! The host programs of `programs.rs`, with C's heap tracked.

#[path = "programs.rs"]
mod programs;

stackspy::track_malloc!();

fn main() {
    programs::main();
}
