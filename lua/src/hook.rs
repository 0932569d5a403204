//! A state's one hook slot.

use std::ffi::c_int;

use mlua::ffi;

/// What the tracer needs to hear.
pub(crate) const TRACING_MASK: c_int = ffi::LUA_MASKCALL | ffi::LUA_MASKLINE;
pub(crate) const REPLACED: &str = "the host replaced Lua's hook while the tracer ran, so later counts are missing. Set hooks first.";

#[derive(Clone, Copy, Default)]
pub(crate) struct Hook {
    pub(crate) function: Option<ffi::lua_Hook>,
    pub(crate) mask: c_int,
    pub(crate) count: c_int,
}

impl Hook {
    /// # Safety
    /// `state` must be a live state.
    pub(crate) unsafe fn of(state: *mut ffi::lua_State) -> Self {
        // SAFETY: The caller vouches for the state. These calls only read, also in a signal.
        unsafe {
            Self {
                function: ffi::lua_gethook(state),
                mask: ffi::lua_gethookmask(state),
                count: ffi::lua_gethookcount(state),
            }
        }
    }

    /// # Safety
    /// As for [`of`](Self::of).
    pub(crate) unsafe fn install(self, state: *mut ffi::lua_State) {
        // SAFETY: The caller vouches for the state. Lua allows this call in a signal.
        unsafe { ffi::lua_sethook(state, self.function, self.mask, self.count) };
    }

    pub(crate) fn is(self, function: ffi::lua_Hook) -> bool {
        self.function.is_some_and(|own| std::ptr::fn_addr_eq(own, function))
    }

    /// The function, if this hook has asked for the event.
    pub(crate) fn listener(self, event: c_int) -> Option<ffi::lua_Hook> {
        let event = if is_call(event) { ffi::LUA_HOOKCALL } else { event };
        self.function.filter(|_| self.mask & 1 << event != 0)
    }
}

pub(crate) fn is_call(event: c_int) -> bool {
    // LuaJIT has no event for tail calls, and never sends this number.
    const TAIL_CALL: c_int = 4;
    event == ffi::LUA_HOOKCALL || event == TAIL_CALL
}
