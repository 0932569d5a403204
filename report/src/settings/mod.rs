//! What users choose, in code and through the environment.

pub mod environment;
pub mod filter;
mod methods;
pub(crate) mod presentation;
pub mod selection;
pub mod startup;

pub use presentation::{Limit, Presentation, View};
