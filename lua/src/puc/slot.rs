//! Shares one state's hook with the host. Runs in the signal handler and the allocator hook.
//!
//! Hazard: `lua_sethook` restarts the count of instructions, so setting our hook often enough
//! would keep a host's timeout from ever firing. Lua has no call to read or restore what is left
//! of the count, so that field of the state is found by experiment and carried over.

use std::cell::Cell;
use std::ffi::c_int;

use mlua::{Lua, ffi};

use super::on_event;
use crate::AttachError;
use crate::hook::{Hook, TRACING_MASK};
use crate::vm::failed;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// The state has the host's hook, or none.
    Off,
    Tracing,
    /// Our hook runs at the next instruction, call or return.
    Armed {
        is_tracing: bool,
    },
}

/// The index of the countdown among the `int`s of a `lua_State`. It follows the count itself.
pub(super) fn find_countdown(lua: &Lua) -> Result<usize, AttachError> {
    const MOST_INTS: usize = 50;
    const MARK: c_int = 0x5ac5_b1e5;
    let mut found = None;
    // SAFETY: The state is new and never runs. The search stops at the fields, inside the state.
    unsafe {
        lua.exec_raw::<()>((), |state| {
            let scratch = ffi::lua_newthread(state);
            Hook { function: Some(on_event), mask: ffi::LUA_MASKCOUNT, count: MARK }
                .install(scratch);
            let is_mark = |at: usize| scratch.cast::<c_int>().add(at).read_volatile() == MARK;
            found = (1..MOST_INTS).find(|&at| is_mark(at) && is_mark(at - 1));
            ffi::lua_pop(state, 1);
        })
    }
    .map_err(failed)?;
    found.ok_or_else(|| {
        AttachError::Lua("its states are not laid out as those of Lua 5.4".to_owned())
    })
}

pub(super) struct Slot {
    state: Cell<*mut ffi::lua_State>,
    mode: Cell<Mode>,
    host: Cell<Hook>,
    /// While armed, the instructions until the host's count is up.
    remaining: Cell<c_int>,
    countdown: usize,
}

impl Slot {
    pub(super) fn new(countdown: usize) -> Self {
        let (host, remaining) = Default::default();
        Self {
            state: Cell::new(std::ptr::null_mut()),
            mode: Cell::new(Mode::Off),
            host,
            remaining,
            countdown,
        }
    }

    /// A coroutine that was made while our hook was set has inherited it, and now gets the hook
    /// that the host has on its `resumer`.
    ///
    /// # Safety
    /// `state` must stay live for as long as the slot is used for it.
    pub(super) unsafe fn take(&self, state: *mut ffi::lua_State, resumer: Option<&Self>) {
        self.state.set(state);
        self.mode.set(Mode::Off);
        // SAFETY: The caller vouches for the state.
        unsafe {
            if Hook::of(state).is(on_event) {
                resumer.map(Self::hosts_hook).unwrap_or_default().install(state);
            }
        }
    }

    pub(super) fn state(&self) -> *mut ffi::lua_State {
        self.state.get()
    }

    fn current(&self) -> Hook {
        // SAFETY: `take` vouches for the state.
        unsafe { Hook::of(self.state()) }
    }

    fn hosts_hook(&self) -> Hook {
        Some(self.current()).filter(|current| !current.is(on_event)).unwrap_or(self.host.get())
    }

    pub(super) fn was_replaced(&self) -> bool {
        self.mode.get() == Mode::Tracing && !self.current().is(on_event)
    }

    pub(super) fn set(&self, mode: Mode) {
        let (current, before) = (self.current(), self.mode.replace(mode));
        let is_ours = current.is(on_event);
        if (mode == before && is_ours) || (mode == Mode::Off && !is_ours) {
            return;
        }
        // SAFETY: `take` vouches for the state, and `find_countdown` for the field.
        unsafe {
            let countdown = self.state().cast::<c_int>().add(self.countdown);
            if !is_ours {
                self.host.set(current);
            }
            if !is_ours || before == Mode::Tracing {
                self.remaining.set(*countdown);
            }
            let host = self.host.get();
            let ours =
                |mask, count| Hook { function: Some(on_event), mask: host.mask | mask, count };
            // Without the call and return masks, a native function's time would go to its caller.
            let armed = ffi::LUA_MASKCOUNT | ffi::LUA_MASKCALL | ffi::LUA_MASKRET;
            let (hook, left) = match mode {
                Mode::Off => (host, self.remaining.get()),
                Mode::Tracing => (ours(TRACING_MASK, host.count), self.remaining.get()),
                Mode::Armed { is_tracing } => {
                    (ours(armed | if is_tracing { TRACING_MASK } else { 0 }, 1), 1)
                }
            };
            hook.install(self.state());
            *countdown = left;
        }
    }

    /// Goes back to `resting`, and returns the host's hook if the event is for that too.
    pub(super) fn hear(&self, event: c_int, resting: Mode) -> Option<ffi::lua_Hook> {
        let mut listener = self.host.get().listener(event);
        if event == ffi::LUA_HOOKCOUNT
            && listener.is_some()
            && matches!(self.mode.get(), Mode::Armed { .. })
        {
            // One instruction has passed.
            let left = self.remaining.get() - 1;
            listener = listener.filter(|_| left <= 0);
            self.remaining.set(if left <= 0 { self.host.get().count } else { left });
        }
        self.set(resting);
        listener
    }
}
