//! The signal-driven sampler of stackspy.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

mod builder;
mod error;
mod process_run;
mod sampler;
mod thread_stack;

stackspy_process::if_linux_port!({
    mod plan;
    mod sampling;
} else {
    #[allow(dead_code, reason = "only a platform reads all of a plan")]
    mod plan;
    #[allow(dead_code, reason = "a part of the core serves only Linux")]
    mod sampling;
});

pub use builder::CpuSamplerBuilder;
pub use error::SamplerError;
pub use plan::Clock;
pub use process_run::process_profile;
pub use sampler::CpuSampler;
pub use sampling::PollLog;
pub use thread_stack::ThreadStack;
