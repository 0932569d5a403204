//! Keeps the chain of running coroutines up to date, by wrapping the ways to resume one.
//!
//! Hazard: an error skips the end of a wrapper, and leaves a dead coroutine in the chain. So the
//! chain's states are anchored in a table, and it is cut back whenever an earlier one runs.

use std::ffi::c_int;

use mlua::thread::{ThreadEvent, ThreadTriggers};
use mlua::{Function, Lua, Table, ffi};

use super::slot::{Mode, Slot};
use super::{Backend, LONGEST_CHAIN};
use crate::vm::Vm;

/// Its address is the registry key of the anchors.
static ANCHORS: u8 = 0;

/// The `coroutine` functions that were replaced, each with its original and its wrapper.
pub(super) struct Wrapped(Vec<(Table, &'static str, Function, Function)>);

impl Wrapped {
    pub(super) fn install(lua: &Lua) -> mlua::Result<Self> {
        set_anchors(lua, Some(lua.create_table_with_capacity(LONGEST_CHAIN, 0)?))?;
        let mut replaced = Vec::new();
        let library = lua.globals().raw_get::<Table>("coroutine").ok();
        let wrappers: [(_, ffi::lua_CFunction); 3] =
            [("resume", resume), ("close", resume), ("wrap", wrap)];
        for (library, (name, wrapper)) in
            library.iter().flat_map(|library| wrappers.map(|w| (library, w)))
        {
            // The wrappers call the original in their own frame, which only a plain C function allows.
            let is_plain = |function: &Function| {
                function.info().what == "C" && function.info().num_upvalues == 0
            };
            let Some(original) = library.raw_get::<Function>(name).ok().filter(is_plain) else {
                continue;
            };
            // SAFETY: Makes the one argument the upvalue of a closure, which is the result.
            let wrapper: Function = unsafe {
                lua.exec_raw(&original, |state| ffi::lua_pushcclosure(state, wrapper, 1))
            }?;
            replaced.push((library.clone(), name, original, wrapper));
        }
        replaced
            .iter()
            .try_for_each(|(library, name, _, wrapper)| library.raw_set(*name, wrapper))?;
        lua.set_thread_event_callback(ThreadTriggers::ON_RESUME, |lua, event| match event {
            // SAFETY: The thread is the one argument, and the stack is restored.
            ThreadEvent::Resume(thread) => unsafe { lua.exec_raw(thread, |state| enter(state, 1)) },
            _ => Ok(()),
        });
        Ok(Self(replaced))
    }

    /// Failures are ignored: a wrapper that stays only passes its calls on.
    pub(super) fn restore(self, lua: &Lua) {
        lua.remove_thread_event_callback();
        for (library, name, original, wrapper) in self.0 {
            if library.raw_get::<Function>(name).is_ok_and(|current| current == wrapper) {
                let _ = library.raw_set(name, original);
            }
        }
        let _ = set_anchors(lua, None);
    }
}

fn set_anchors(lua: &Lua, anchors: Option<Table>) -> mlua::Result<()> {
    // SAFETY: Stores the one argument in the registry.
    unsafe {
        lua.exec_raw(anchors, |state| {
            ffi::lua_rawsetp(state, ffi::LUA_REGISTRYINDEX, (&raw const ANCHORS).cast())
        })
    }
}

/// Pops the top value into the anchors. They have room, so this cannot fail.
///
/// # Safety
/// `state` must be the running state of an attached VM, with a free stack slot.
unsafe fn anchor(state: *mut ffi::lua_State, position: usize) {
    // SAFETY: The caller vouches for the state, whose registry has the table.
    unsafe {
        ffi::lua_rawgetp(state, ffi::LUA_REGISTRYINDEX, (&raw const ANCHORS).cast());
        ffi::lua_insert(state, -2);
        ffi::lua_rawseti(state, -2, position as ffi::lua_Integer);
        ffi::lua_pop(state, 1);
    }
}

impl Backend {
    /// Makes the running state the last of the chain. `None` if the chain is full.
    ///
    /// # Safety
    /// `state` must be the running state, with two free stack slots.
    pub(super) unsafe fn position_of_running(&self, state: *mut ffi::lua_State) -> Option<usize> {
        // SAFETY: The caller vouches for the state.
        unsafe {
            let Some(position) = self.active().iter().position(|slot| slot.state() == state) else {
                // It was resumed in a way that we did not see.
                ffi::lua_pushthread(state);
                return self.append(state);
            };
            while self.length.get() > position + 1 {
                let last = self.length.get() - 1;
                self.changing(|| {
                    self.chain[last].set(Mode::Off);
                    self.length.set(last);
                });
                ffi::lua_pushnil(state);
                anchor(state, last);
            }
            Some(position)
        }
    }

    /// Pops a thread from the running `state`, and adds it to the chain.
    ///
    /// # Safety
    /// As for [`anchor`].
    unsafe fn append(&self, state: *mut ffi::lua_State) -> Option<usize> {
        let position = self.length.get();
        // SAFETY: The caller vouches for the state, and the thread is anchored before it is taken.
        unsafe {
            let thread = ffi::lua_tothread(state, -1);
            let is_new = !thread.is_null()
                && !self.active().iter().map(Slot::state).any(|known| known == thread);
            let Some(slot) = self.chain.get(position).filter(|_| is_new) else {
                ffi::lua_pop(state, 1);
                return None;
            };
            anchor(state, position);
            self.changing(|| {
                slot.take(thread, self.active().last());
                slot.set(self.resting_mode());
                self.length.set(position + 1);
            });
        }
        Some(position)
    }
}

/// Notes that the running `state` is about to resume the thread at `index`.
///
/// # Safety
/// `state` must be the running state, in a C function.
unsafe fn enter(state: *mut ffi::lua_State, index: c_int) {
    // SAFETY: The caller vouches for the state, and a C function has free stack slots.
    unsafe {
        if let Some(vm) = Vm::of(state)
            && vm.backend.position_of_running(state).is_some()
        {
            ffi::lua_pushvalue(state, index);
            vm.backend.append(state);
            if vm.backend.is_wanted() {
                vm.backend.arm();
            }
        }
    }
}

/// Calls the C function in an upvalue as if it were this closure, with the thread at `index` in
/// the chain.
///
/// # Safety
/// `state` must be running a closure with such an upvalue.
unsafe fn call_original(state: *mut ffi::lua_State, upvalue: c_int, index: c_int) -> c_int {
    // SAFETY: The caller vouches for the upvalue. Nothing here needs dropping during the call.
    unsafe {
        let Some(original) = ffi::lua_tocfunction(state, ffi::lua_upvalueindex(upvalue)) else {
            return 0;
        };
        if ffi::lua_type(state, index) == ffi::LUA_TTHREAD {
            enter(state, index);
        }
        let results = original(state);
        if ffi::lua_checkstack(state, 2) != 0 {
            Vm::of(state).map(|vm| vm.backend.position_of_running(state));
        }
        results
    }
}

unsafe extern "C-unwind" fn resume(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: `install` made this closure.
    unsafe { call_original(state, 1, 1) }
}

unsafe extern "C-unwind" fn wrap(state: *mut ffi::lua_State) -> c_int {
    unsafe extern "C-unwind" fn resume_wrapped(state: *mut ffi::lua_State) -> c_int {
        // SAFETY: `wrap` made this closure, with the thread first, as the original expects it.
        unsafe { call_original(state, 2, ffi::lua_upvalueindex(1)) }
    }
    // SAFETY: `install` made this closure. The original returns a C closure over the new thread.
    unsafe {
        let Some(original) = ffi::lua_tocfunction(state, ffi::lua_upvalueindex(1)) else {
            return 0;
        };
        original(state);
        if !ffi::lua_getupvalue(state, -1, 1).is_null() {
            ffi::lua_insert(state, -2);
            ffi::lua_pushcclosure(state, resume_wrapped, 2);
        }
        1
    }
}
