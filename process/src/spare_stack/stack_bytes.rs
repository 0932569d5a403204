//! How much stack some work needs, and why it may not finish.

/// The bytes of stack that some work may use when unoptimised, with a margin.
#[derive(Clone, Copy)]
pub struct Room(pub usize);

impl Room {
    /// For the slow paths of the hook, such as reading unwind tables.
    pub const HOOK: Self = Self(64 << 10);
    /// For naming, printing and compressing.
    pub const REPORT: Self = Self(768 << 10);
}

/// Why `run_abandonable` did not finish its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// There was no memory for a stack, so it never began.
    NoStack,
    /// It was left in the middle, with whatever locks it held.
    Abandoned,
}
