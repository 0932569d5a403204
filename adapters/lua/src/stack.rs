//! Turns the levels of a Lua stack into frames. Runs in the signal handler and the allocator.

use stackspy::guest::GuestFrame;

use crate::functions::Functions;
use crate::level::{Callee, Level};

/// The most levels to read: as many as any instrument keeps, and one to show it that there are
/// more.
const MOST_LEVELS: usize = 2049;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Context {
    /// In a signal handler. Nothing may be allocated, so a function that has no name yet ends the
    /// walk.
    Signal,
    Ordinary,
    /// Like `Ordinary`, and each function's frame has the frame of its statement inside it.
    WithStatements,
}

/// Which Lua functions are known to be interpreted.
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code, reason = "each back end uses some")]
pub(crate) enum Interpreted {
    All,
    Innermost,
    None,
}

impl Functions {
    /// Gives frames to `add`, innermost first, for as long as it wants more. `None` if a function
    /// cannot be named in this context.
    #[inline(always)]
    pub(crate) fn walk(
        &mut self,
        levels: impl Iterator<Item = Level>,
        (context, mut interpreted): (Context, Interpreted),
        mut add: impl FnMut(GuestFrame) -> bool,
    ) -> Option<()> {
        let may_learn = context != Context::Signal;
        for level in levels.take(MOST_LEVELS) {
            let frame = match level.callee {
                Callee::Lua(proto, instruction) => {
                    let frame = self.frame_at((proto, instruction), may_learn, level.handle)?;
                    if context == Context::WithStatements {
                        self.statement(proto, instruction).map(&mut add);
                    }
                    if interpreted == Interpreted::None { frame } else { frame.with_tier(0) }
                }
                Callee::Native(native) => {
                    let [call, frame] =
                        self.native_frames((native, level.call_site), may_learn, level.handle)?;
                    if native.address != 0 {
                        add(call);
                    }
                    frame
                }
            };
            if interpreted == Interpreted::Innermost {
                interpreted = Interpreted::None;
            }
            if !add(frame) {
                break;
            }
        }
        Some(())
    }
}

/// Frames for the work that belongs to no function of the script.
#[derive(Clone, Copy)]
#[allow(dead_code, reason = "only LuaJIT tells of its collector and compiler")]
pub(crate) struct Notes {
    pub(crate) collector: GuestFrame,
    pub(crate) compiler: GuestFrame,
    pub(crate) trace_exit: GuestFrame,
    pub(crate) finalizers: GuestFrame,
}

impl Notes {
    pub(crate) fn new() -> Self {
        let names = ["[garbage collector]", "[JIT compiler]", "[trace exit]", "[finalizers]"];
        let [collector, compiler, trace_exit, finalizers] =
            names.map(|name| GuestFrame::new(name, None));
        Self { collector, compiler, trace_exit, finalizers }
    }
}
