//! The stacks of guest languages, pushed, deferred or in generated code.
//! `stackspy::guest` exports the public part.

pub(crate) mod declarations;
mod deferred;
mod detail;
mod frame;
#[allow(dead_code, reason = "only the fast walker unwinds it")]
pub(crate) mod generated;
stackspy_process::if_fast_walker!({
    pub(crate) mod outside;
});
pub(crate) mod placement;
mod pushed;
mod reading;
pub(crate) mod thread;

pub use declarations::{declare_constructor, declare_interpreter, declare_interpreter_dependency};
pub use deferred::DeferredStack;
pub use deferred::{
    ask_for_allocation, send_supplied_stacks_to_allocator, send_supplied_stacks_to_samplers,
};
pub use detail::{DetailRequest, is_tag_sampled, on_detail_change};
pub use frame::GuestFrame;
pub(crate) use frame::{Interned, interned};
pub use generated::{GeneratedCode, GeneratedCodeBuilder, Unwinding};
pub use pushed::{
    Coroutine, FrameGuard, Resumed, depth, pop, push, push_from_hook, replace_top, set_tier,
    truncate,
};
pub use reading::{Occasion, ReadStack, StackReading};
pub(crate) use thread::{Merger, Position, PushedFrame, with_pushed};
pub use thread::{is_deferred, is_present};

pub use crate::fiber::Fiber;
