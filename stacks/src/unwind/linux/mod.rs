//! The fast walker for Linux.
//!
//! A plain walk applies one cached rule per return address, and copes with any stack.
//! The allocator hook avoids it where it can: see [`Capturer`]. The sampler uses it on a thread
//! that is [`interrupted`] or [`blocked`].

pub mod blocked;
mod caller;
mod capturer;
pub(crate) mod cpu;
mod generated_rules;
pub(crate) mod identities;
pub mod interrupted;
mod last_stack;
mod listed_frames;
pub mod modules;
mod plain_walk;
mod process_memory;
mod quick_rules;
mod quick_walk;
mod registers;
mod rule_finder;
pub(crate) mod rules;
mod shape;
mod shapes;
pub(super) mod system;
#[cfg(test)]
mod tests;
pub mod variables;
mod walk;

pub use caller::{may_be_called_by_c_library, offset_in_program};
pub use capturer::Capturer;
pub use cpu::stack_pointer;
pub use process_memory::ProcessMemory;
pub(super) use quick_rules::CountedFrames;
pub use registers::Registers;
pub use shapes::Recognised;

/// Notes what a forked child could not find out. Call it before `main`. It allocates nothing.
pub fn prepare_process() {
    modules::list_permanent();
}
