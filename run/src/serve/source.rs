//! Where a server's profiles come from.

use std::time::Duration;

use stackspy_model::{Kind, Recording};

use super::response::Response;

/// The instruments of this process, or those of the programs that `stackspy run` has started.
pub trait Source: Sync {
    /// The live heap alone.
    fn heap(&self) -> Result<Recording, Response>;

    /// The recording of one kind, with what the other instruments have measured for its labels.
    fn recording(&self, kind: Kind) -> Result<Recording, Response>;

    /// Starts a sampler of CPU time for one request.
    fn start_sampler(&self, period: Duration) -> Result<Box<dyn RunningSampler + '_>, Response>;
}

/// A sampler that runs until it is stopped.
pub trait RunningSampler {
    /// Takes no more samples.
    fn stop(&mut self);

    /// All that has been recorded.
    fn finish(self: Box<Self>) -> Result<Recording, Response>;
}
