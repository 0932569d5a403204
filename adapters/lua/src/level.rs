//! One call on a Lua stack, as both back ends read it.

use crate::backend::{Handle, Proto};

#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub(crate) callee: Callee,
    /// The stack slot of the call's function. Later calls lie higher.
    pub(crate) position: usize,
    /// Tells apart the instructions that call.
    pub(crate) call_site: usize,
    /// A handle to ask Lua about the call; `None` while Lua's own functions must not look at the
    /// stack.
    pub(crate) handle: Option<Handle>,
}

#[derive(Clone, Copy)]
pub(crate) enum Callee {
    /// A Lua function, with the index of the instruction that runs. An index beyond the code means
    /// unknown.
    Lua(Proto, usize),
    Native(Native),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Native {
    /// The function's address; 0 if it has no frame on the native stack.
    pub(crate) address: usize,
    /// Stands for this function alone, as in a standard library; else 0.
    pub(crate) id: usize,
}

/// Tells a prototype from an earlier one at the same address.
pub(crate) type Stamp = (u64, u64, u64);
