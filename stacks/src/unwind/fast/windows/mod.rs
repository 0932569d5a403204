//! The fast walker's port to Windows on x86-64. The sampler walks a thread that is [`suspended`].

pub(crate) mod function_tables;
pub mod modules;
pub mod suspended;

/// No symbol table in memory proves which frames count toward a context, so each capture is whole.
pub(super) mod proof {
    pub(crate) const IS_POSSIBLE: bool = false;

    pub(crate) fn prepare_own() {}

    pub(crate) fn own_name(_: crate::RawFrame) -> Option<(String, bool)> {
        None
    }
}
