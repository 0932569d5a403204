//! The fast walker's port to Linux. The sampler walks a thread that is [`interrupted`] or [`blocked`].

mod abi;
pub mod blocked;
mod caller;
pub(crate) mod eh_frame;
#[cfg(any(target_env = "musl", test))]
mod epilogues;
pub(crate) mod identities;
pub mod interrupted;
pub mod modules;
mod process_memory;
pub(super) mod rule_reader;
pub mod variables;

pub use caller::{may_be_called_by_c_library, offset_in_program};
pub use process_memory::ProcessMemory;

/// The symbols that prove which frames count toward a context.
pub(super) mod proof {
    pub(crate) use crate::symbols::loaded::{own_name, prepare_own};

    pub(crate) const IS_POSSIBLE: bool = true;
}

/// Notes what a forked child could not find out. Call it before `main`. It allocates nothing.
pub fn prepare_process() {
    modules::list_permanent();
}
