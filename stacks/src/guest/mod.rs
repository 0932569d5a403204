//! The stacks of guest languages, pushed, deferred or in generated code.
//! `stackspy::guest` exports the public part.

pub(crate) mod declarations;
mod deferred;
mod detail;
mod frame;
#[allow(dead_code, reason = "only the fast walker unwinds it")]
pub(crate) mod generated;
mod interned;
mod runtime;
mod stack_reading;

stackspy_process::if_fast_walker!({
    mod directory;
    pub(crate) mod outside;
});
stackspy_process::if_linux_port!({
    pub(crate) mod interrupted;
});
pub(crate) mod placement;
mod pushed;
mod reading;
pub(crate) mod thread;

pub(crate) use self::interned::{Interned, interned};
pub use declarations::{declare_constructor, declare_interpreter, declare_interpreter_dependency};
pub use deferred::DeferredStack;
pub use deferred::{
    ask_for_allocation, send_supplied_stacks_to_allocator, send_supplied_stacks_to_samplers,
};
pub use detail::{DetailRequest, is_tag_sampled, on_detail_change};
pub use frame::GuestFrame;
pub use generated::{GeneratedCode, GeneratedCodeBuilder, Unwinding};
pub use pushed::{
    Coroutine, FrameGuard, Resumed, depth, pop, push, push_from_hook, replace_top, set_tier,
    truncate,
};
pub use reading::ReadStack;
pub use stack_reading::{Occasion, StackReading};
pub(crate) use thread::{Position, PushedFrame, PushedFrameMerger, with_pushed};
pub use thread::{is_deferred, is_present};

pub use crate::fiber::Fiber;
