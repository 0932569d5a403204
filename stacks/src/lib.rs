//! Captures and names stacks for stackspy.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

mod fallback;
mod raw_frame;

pub mod guest;
#[doc(hidden)]
pub mod naming;

#[doc(hidden)]
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(feature = "portable")
))]
pub mod native;
#[doc(hidden)]
#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(feature = "portable")
)))]
#[path = "portable.rs"]
pub mod native;

pub use naming::release_symbols;
#[doc(hidden)]
pub use raw_frame::{Depth, Mark, NativeStack, RawFrame};
