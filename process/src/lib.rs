//! What stackspy's instruments share about the process: the gate that keeps their own allocations
//! out of reports, calls of the operating system, forks, exit, and their own threads.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

mod fork;
pub mod gate;
pub mod inline;
pub mod lifecycle;
mod names;
pub mod os;
#[cfg(target_os = "linux")]
pub mod threads;
mod unrecorded;

pub use fork::{Generation, ProcessLock};
pub use names::{program_name, thread_name};
pub use unrecorded::{Locked, Unrecorded, lock, unrecorded, write_unrecorded};
