//! Computes the rows of the views of wrapped futures and of polls.

pub(crate) mod awaits;
pub(crate) mod latencies;
pub(crate) mod places;
pub(crate) mod polls;
pub(crate) mod tasks;
