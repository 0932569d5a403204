//! What stackspy's instruments share about the process: the gate that keeps their own allocations
//! out of reports, calls of the operating system, forks, exit, and their own heap, stacks and threads.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

#[cfg(target_os = "linux")]
pub mod alternate_stack;
pub mod end;
mod fork;
pub mod gate;
mod inherited_lock;
pub mod inline;
mod latch;
pub mod lifecycle;
mod names;
pub mod os;
pub mod own_heap;
#[cfg(all(target_os = "linux", feature = "requests"))]
pub mod requests;
pub mod spare_stack;
#[cfg(target_os = "linux")]
pub mod thread_stack;
#[cfg(target_os = "linux")]
pub mod threads;
mod unrecorded;

pub use fork::{Generation, ProcessLock};
pub use inherited_lock::{InheritedLock, PostponedForks, wait_until};
pub use latch::Latch;
pub use names::{prepare_thread_names, program_name, program_path, thread_name};
pub use unrecorded::{Locked, Unrecorded, lock, own_work, unrecorded, write_unrecorded};
