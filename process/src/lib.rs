//! What stackspy's instruments share about the process: the gate that keeps their own allocations
//! out of reports, calls of the operating system, forks, exit, and their own heap, stacks and
//! threads.
//!
//! This crate is plumbing: programs use what `stackspy` re-exports, and nothing else is stable.

#[cfg(target_os = "linux")]
pub mod alternate_stack;
pub mod copies;
pub mod end;
mod fork;
#[cfg(target_os = "linux")]
pub mod frozen_copy;
pub mod gate;
mod inherited_lock;
pub mod inline;
mod latch;
pub mod lifecycle;
mod locked;
mod names;
pub mod os;
pub mod own_heap;
mod platform;
mod postponed_forks;
pub mod preloaded;
mod process_lock;
pub mod readers;
#[cfg(feature = "requests")]
pub mod requests;
pub mod room;
pub mod single_writer;
pub mod spare_stack;
pub mod startup;
pub mod thread_stack;
pub mod threads;
mod unrecorded;
mod wait;

pub use fork::{ForkHandlers, Generation, is_forked_child};
pub use inherited_lock::InheritedLock;
pub use latch::Latch;
pub use locked::{Locked, lock};
pub use names::{
    prepare_thread_names, process_title, program_name, program_path, thread_name,
    without_cargos_hash,
};
pub use postponed_forks::PostponedForks;
pub use process_lock::ProcessLock;
pub use unrecorded::{Unrecorded, own_work, unrecorded, write_unrecorded};
pub use wait::wait_until;
