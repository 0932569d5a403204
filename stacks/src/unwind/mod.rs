//! Captures native stacks.

mod depth;
mod fallback;
mod walked;

pub use depth::Depth;

/// A word that the hook keeps with a stack, to save itself a lookup the next time.
#[derive(Clone, Copy, Default)]
pub struct Memo {
    /// The word holds only while the hook's stamp is this, which must not be 0.
    pub stamp: u64,
    /// The word.
    pub value: usize,
}

stackspy_process::if_fast_walker!({
    mod linux;
    pub use linux::*;
} else {
    mod portable;
    pub use portable::*;
});
