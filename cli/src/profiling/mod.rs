//! `stackspy run`: starts a program with our library preloaded, and reports on all its processes.

mod descendants;
pub mod executable;
pub mod library;
mod processes;
mod reports;
mod run;
mod sentinel;
mod server;
pub mod session;
pub mod settings;
mod signals;
pub mod supervisor;

pub use run::{Launch, run};
