//! Why a sampler could not start.

use std::time::Duration;

/// Why a sampler could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SamplerError {
    /// The period is out of range.
    #[error("the sampling period must be from 100 µs to an hour, not {0:?}")]
    Period(Duration),
    /// The stack limit is out of range.
    #[error("the stack limit must be from 1 to 16,384 frames, not {0}")]
    StackLimit(usize),
    /// The sampler has no port to this platform.
    #[error(
        "the sampler runs only on Linux for x86-64 and aarch64, and on Windows for x86-64. On macOS, \
         use `samply record` or Instruments"
    )]
    Unsupported,
    /// Too many samplers are open at once.
    #[error("256 samplers are open already; close one first")]
    TooMany,
    /// The system refused something that the sampler needs.
    #[error("the sampler cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was refused.
        action: &'static str,
        /// What the system said.
        cause: std::io::Error,
    },
}

/// Turns what the system said into the error for an action that it refused.
pub(crate) fn system(action: &'static str) -> impl Fn(std::io::Error) -> SamplerError {
    move |cause| SamplerError::System { action, cause }
}
