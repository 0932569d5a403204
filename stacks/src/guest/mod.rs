//! Puts the frames of a guest language into samples and allocation contexts.
//!
//! A runtime supplies its stack in one of two ways:
//!
//! - **Pushed.** It calls [`GuestFrame::enter`], or [`push`] and [`pop`], around each guest call.
//! - **Deferred.** If its stack cannot be read at an arbitrary instruction, it holds a
//!   [`DeferredStack`] and supplies the frames at its next safe point.

mod deferred;
mod detail;
mod frame;
pub(crate) mod placement;
mod pushed;
mod thread;

pub use deferred::DeferredStack;
#[doc(hidden)]
pub use deferred::{
    ask_for_allocation, send_supplied_stacks_to_allocator, send_supplied_stacks_to_samplers,
};
#[doc(hidden)]
pub use detail::{DetailRequest, is_detail_wanted, on_detail_change};
pub use frame::GuestFrame;
pub(crate) use frame::Interned;
pub use placement::declare_interpreter;
pub use pushed::{
    Coroutine, FrameGuard, Resumed, depth, pop, push, replace_top, set_tier, truncate,
};
#[doc(hidden)]
pub use thread::{Interrupted, Merger, is_deferred, is_present};
