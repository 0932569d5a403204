//! Stands in for what only the port to Linux has.

/// Walks no interrupted thread, since no signal takes samples here.
pub mod interrupted {
    /// Holds the place of a walker in a sampler's buffers.
    #[derive(Default)]
    pub struct InterruptedWalker {}
}

/// Does nothing: no fork can hide the modules here.
pub fn prepare_process() {}

/// Always true: only a preloaded library asks.
pub fn may_be_called_by_c_library() -> bool {
    true
}

/// Always `None`: only a preloaded library asks.
pub fn offset_in_program(_: crate::RawFrame) -> Option<u64> {
    None
}
