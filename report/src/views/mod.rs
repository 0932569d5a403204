//! Rows computed from a recording: contexts, sites, functions, coverage and differences.

pub(crate) mod blocked;
pub(crate) mod capacity;
pub(crate) mod changes;
pub(crate) mod context;
pub(crate) mod coverage;
pub(crate) mod diff;
pub(crate) mod futures;
pub(crate) mod growth;
pub(crate) mod holders;
mod idiom;
pub(crate) mod label;
pub(crate) mod matching;
pub(crate) mod parts;
mod renames;
pub(crate) mod rows;
pub(crate) mod selector;
pub(crate) mod types;
