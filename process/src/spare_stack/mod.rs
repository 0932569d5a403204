//! Stacks of our own, for when the host's has too little room. Runs in the allocator hook.

mod stack_bytes;

pub use stack_bytes::{StackBytes, Unfinished};

crate::if_supported_linux!({
    mod linux;
    pub use linux::*;
} else {
    mod other;
    pub use other::*;
});
