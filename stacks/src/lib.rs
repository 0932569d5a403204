//! Captures and names stacks for stackspy.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

/// Keeps the first items where the fast walker has a port, and the second ones elsewhere.
macro_rules! if_ported {
    ({ $($ported:item)* } else { $($other:item)* }) => {
        $(#[cfg(all(
            target_os = "linux",
            any(target_arch = "x86_64", target_arch = "aarch64"),
            not(feature = "portable")
        ))] $ported)*
        $(#[cfg(not(all(
            target_os = "linux",
            any(target_arch = "x86_64", target_arch = "aarch64"),
            not(feature = "portable")
        )))] $other)*
    };
}

pub mod guest;
mod raw_frame;
pub mod symbols;
pub mod unwind;

pub use raw_frame::{Depth, Mark, NativeStack, RawFrame};
pub use symbols::release_symbols;
