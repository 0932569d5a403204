//! The fast walker for Linux.
//!
//! A plain [`walk`] applies one cached [rule](rules) per return address, and copes with any stack.
//! The allocator hook avoids it where it can: see [`Capturer`].

mod capturer;
pub mod cpu;
mod last_stack;
pub mod modules;
pub mod own_stack;
mod quick_rules;
mod quick_walk;
pub mod rules;
mod shape;
mod shapes;
#[cfg(test)]
mod tests;
pub mod walk;

pub use capturer::Capturer;
pub use cpu::stack_pointer;
pub(super) use quick_rules::CountedFrames;
pub use walk::Registers;
