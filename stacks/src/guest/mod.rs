//! The stacks of guest languages, pushed or deferred. `stackspy::guest` exports the public part.

mod deferred;
mod detail;
mod frame;
if_ported!({
    pub(crate) mod outside;
} else {});
pub(crate) mod placement;
mod pushed;
pub(crate) mod thread;

pub use deferred::DeferredStack;
pub use deferred::{
    ask_for_allocation, send_supplied_stacks_to_allocator, send_supplied_stacks_to_samplers,
};
pub use detail::{DetailRequest, is_detail_wanted, on_detail_change};
pub use frame::GuestFrame;
pub(crate) use frame::Interned;
pub use placement::declare_interpreter;
pub use pushed::{
    Coroutine, FrameGuard, Resumed, depth, pop, push, replace_top, set_tier, truncate,
};
pub(crate) use thread::{Merger, PushedFrame, with_pushed};
pub use thread::{is_deferred, is_present};
