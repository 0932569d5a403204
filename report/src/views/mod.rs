//! Rows computed from a recording: contexts, sites, functions, coverage and differences.

pub(crate) mod blocked;
pub(crate) mod context;
pub(crate) mod coverage;
pub(crate) mod diff;
pub(crate) mod growth;
mod idiom;
pub(crate) mod label;
mod renames;
pub(crate) mod rows;
pub(crate) mod selector;
