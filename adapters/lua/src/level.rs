//! One call on a Lua stack, as both back ends read it.

use crate::backend::{Handle, Proto};

#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub(crate) callee: Callee,
    /// The slot of its function. Later calls lie higher.
    pub(crate) position: usize,
    /// Tells apart the instructions that call.
    pub(crate) call_site: usize,
    /// `None` while Lua's own functions must not look at the stack.
    pub(crate) handle: Option<Handle>,
}

#[derive(Clone, Copy)]
pub(crate) enum Callee {
    /// With the index of the instruction that runs. One beyond the code means unknown.
    Lua(Proto, usize),
    Native(Native),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Native {
    /// 0 for one that has no frame on the native stack.
    pub(crate) address: usize,
    /// Stands for this function alone, as in a standard library; else 0.
    pub(crate) id: usize,
}

/// Tells a prototype from an earlier one at the same address.
pub(crate) type Stamp = (u64, u64, u64);
