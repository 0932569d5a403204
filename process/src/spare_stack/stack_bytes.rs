//! How much stack some work needs, and why it may not finish.

/// The bytes of stack that some work may use when unoptimised, with a margin.
#[derive(Clone, Copy)]
pub struct StackBytes(pub usize);

impl StackBytes {
    /// What the slow paths of the hook need, such as reading unwind tables.
    pub const HOOK: Self = Self(64 << 10);
    /// What naming, printing and compressing need.
    pub const REPORT: Self = Self(768 << 10);
}

/// Why `run_abandonable` did not finish its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// There was no memory for a stack, so the work never began.
    NoStack,
    /// The work was left in the middle, with whatever locks it held.
    Abandoned,
}
