//! Reads Lua's call stack at a safe point.

use std::ffi::c_int;

use mlua::ffi;
use stackspy::guest::GuestFrame;

use crate::functions::Functions;

/// Lua finds level `n` in `n` steps, so a much deeper walk would stall the program.
const MOST_LEVELS: c_int = 400;

/// The frames of one state, innermost first.
pub(crate) struct Levels {
    state: *mut ffi::lua_State,
    level: c_int,
    /// A native function takes two frames.
    second: Option<GuestFrame>,
}

impl Levels {
    /// # Safety
    /// For as long as the value is used, `state` must be live and its VM stand at a safe point.
    pub(crate) unsafe fn new(state: *mut ffi::lua_State, first_level: c_int) -> Self {
        Self { state, level: first_level, second: None }
    }

    /// `tier` is that of Lua functions, if known.
    pub(crate) fn next(
        &mut self,
        functions: &mut Functions,
        tier: Option<u8>,
    ) -> Option<GuestFrame> {
        if let Some(second) = self.second.take() {
            return Some(second);
        }
        // SAFETY: `new` vouches for the state, and all zeros is a valid record to fill. Lua keeps
        // spare slots above the top of any stack.
        unsafe {
            let mut level: ffi::lua_Debug = std::mem::zeroed();
            if self.level > MOST_LEVELS
                || ffi::lua_getstack(self.state, self.level, &mut level) == 0
            {
                return None;
            }
            self.level += 1;
            if self.level > MOST_LEVELS {
                return Some(GuestFrame::new("[stack cut]", None));
            }
            if let Some(function) = functions.at(self.state, &mut level) {
                return Some(tier.map_or(function.frame, |tier| function.frame.with_tier(tier)));
            }
            let [mark, frame] = functions.native_at(self.state, &mut level);
            self.second = Some(frame);
            Some(mark)
        }
    }
}
