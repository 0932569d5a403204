//! What the sampler needs of Linux: [`clocks`] that send [`signals`], and their [`handler`].

pub(super) mod clocks;
pub(super) mod handler;
mod perf;
pub(super) mod signals;
pub(super) mod threads;
