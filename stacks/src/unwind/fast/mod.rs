//! The fast walker.
//!
//! A plain walk applies one cached rule per return address, and copes with any stack. The allocator
//! hook avoids it where it can: see [`Capturer`]. Each operating system has a port, which finds the
//! modules, reads their unwind tables, and walks the threads that a sampler has stopped.

mod capturer;
mod checked_walk;
pub(crate) mod cpu;
mod generated_rules;
mod last_stack;
mod listed_frames;
#[cfg(any(windows, target_env = "musl", test))]
mod place;
mod plain_walk;
mod quick_rules;
mod quick_walk;
mod registers;
mod rule_cache;
mod rule_finder;
mod rules;
mod shape;
mod shapes;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod walk;

stackspy_process::if_supported_windows!({
    mod windows;
    pub use windows::{modules, suspended};
    pub(crate) use windows::function_tables;
    use windows::{function_tables::RuleReader, proof};
} else {
    pub(super) mod linux;
    use linux::{modules, proof, rule_reader::RuleReader};
});

pub use capturer::Capturer;
pub use cpu::stack_pointer;
pub(super) use quick_rules::CountedFrames;
pub use registers::Registers;
pub use shapes::Recognised;
