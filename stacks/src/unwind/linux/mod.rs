//! The fast walker for Linux.
//!
//! A walk applies one cached [rule](rules) per return address. The allocator hook also remembers
//! the shapes of the stacks that it has walked, and recognises them without walking.

mod capturer;
pub mod cpu;
pub mod modules;
pub mod own_stack;
pub mod rules;
mod shapes;
pub mod walk;

pub use capturer::{Captured, Capturer};
pub use cpu::stack_pointer;
pub use walk::Registers;

use crate::Depth;

/// Builds the tables that captures of this depth look up. Call it before arming any hook.
pub fn prepare(depth: &Depth) {
    modules::prepare();
    if matches!(depth, Depth::Context(_)) {
        crate::symbols::elf::prepare_own();
    }
}
