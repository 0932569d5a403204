//! Calls of Windows.

pub(super) mod exit_process;
mod functions;
pub mod images;
mod last_error;

pub(crate) use functions::function;
pub use functions::function_address;
pub use images::stay_loaded;
pub use last_error::KeepErrno;
