//! The profiler of wrapped futures. It joins their waits with the sampler's long polls.

mod builder;
pub(crate) mod process_run;
mod recorder;
mod spy;

pub use self::builder::AsyncSpyBuilder;
pub use self::spy::AsyncSpy;
