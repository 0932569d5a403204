//! Captures native stacks.

mod depth;
mod fallback;
mod system;
mod walked;

pub use depth::Depth;

use crate::store::BucketId;

/// Where the hook has counted a stack, kept with that stack to save a lookup the next time.
#[derive(Clone, Copy, Default)]
pub struct Memo {
    /// The other fields hold only while the hook's stamp is this, which must not be 0.
    pub stamp: u64,
    /// The address of the counts.
    pub row: usize,
    /// The bucket of the counts.
    pub bucket: BucketId,
    /// The class of the sizes that the row is for, if sizes have rows of their own.
    pub size_class: u8,
}

stackspy_process::if_fast_walker!({
    mod fast;
    pub use fast::*;
} else {
    mod portable;
    pub use portable::*;
});

stackspy_process::if_linux_port!({
    pub use fast::linux::*;
} else {
    mod without_linux;
    pub use without_linux::*;
});
