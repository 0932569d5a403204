//! The signal-driven sampler of stackspy.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

mod builder;
mod sampler;

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(feature = "portable")
))]
mod sampling;
#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(feature = "portable")
)))]
#[path = "unsupported.rs"]
mod sampling;

pub use builder::{Clock, CpuSamplerBuilder, SamplerError, sample_process};
pub use sampler::{CpuSampler, ThreadStack};
pub use sampling::prepare_process;
