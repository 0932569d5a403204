//! Enters the probes of functions and lines from the hook, and ends their executions.
//!
//! An error skips the returns of the calls that it ends. They are found later, by their positions
//! on the stack, or at once if mlua's handler is about to hand the error to Rust.

mod probes;

use std::ffi::c_int;

use hashbrown::{HashMap, HashSet};
use mlua::ffi;
use stackspy::probe::{Event, KeptExecution};
use stackspy::unrecorded;

use self::probes::Probes;
use crate::backend::{self, Levels};
use crate::hook::{Mode, TAIL_CALL, is_call};
use crate::level::{Callee, Level, Native};
use crate::library::{self, FunctionRole};
use crate::vm::Vm;

pub(crate) const HOOK_REPLACED: &str = "the script or the host set Lua's hook while the tracer ran, so later counts are missing. Set hooks first.";

/// The address of this static is a registry key. Under it lies the state that had the last event,
/// which so stays alive.
static LAST_STATE: u8 = 0;

const IS_LUAJIT: bool = cfg!(feature = "luajit");

/// A call of a Lua function.
#[derive(Default)]
struct Activation {
    position: usize,
    function: Option<KeptExecution>,
    statement: Option<KeptExecution>,
    /// The line and the instruction of the call's last line event.
    line: u32,
    instruction: usize,
    /// Whether the call has made another call since that event, or yielded.
    was_left: bool,
}

#[derive(Clone, Copy)]
enum End {
    Returned,
    Threw,
}

fn interpreted() -> Event<'static> {
    Event::new().with_tier(0)
}

fn end(execution: Option<KeptExecution>, end: End) {
    match (execution, end) {
        (Some(execution), End::Returned) => execution.returned(interpreted(), None),
        (Some(execution), End::Threw) => execution.threw(interpreted(), None),
        (None, _) => {}
    }
}

#[derive(Default)]
pub(crate) struct Observer {
    probes: Probes,
    /// The state that had the last event, and its calls, outermost first.
    state: *mut ffi::lua_State,
    calls: Vec<Activation>,
    /// The calls of the other states, by the states' addresses.
    others: HashMap<usize, Vec<Activation>>,
    /// The ids of native functions that the libraries have been searched for.
    searched_for: HashSet<usize>,
}

/// Pops the top value into the registry.
///
/// # Safety
/// `state` must be running. Only the first call in a VM can raise an error.
unsafe fn keep_as_last_state(state: *mut ffi::lua_State) {
    // SAFETY: The caller vouches for the state.
    unsafe { ffi::lua_rawsetp(state, ffi::LUA_REGISTRYINDEX, (&raw const LAST_STATE).cast()) };
}

impl Observer {
    /// # Safety
    /// `state` must be running a protected C function.
    pub(crate) unsafe fn prepare(state: *mut ffi::lua_State) {
        // SAFETY: The caller vouches for the state.
        unsafe {
            ffi::lua_pushboolean(state, 0);
            keep_as_last_state(state);
        }
    }

    /// # Safety
    /// The arguments must be those of a running hook.
    pub(crate) unsafe fn handle_event(
        &mut self,
        vm: &Vm,
        state: *mut ffi::lua_State,
        event: &ffi::lua_Debug,
    ) {
        // SAFETY: The caller vouches for the state, and the level is used only during this event.
        unsafe {
            let Some(level) = Levels::of(state).next() else { return };
            if state != self.state {
                self.switch_to(state);
            }
            match (event.event, level.callee) {
                (ffi::LUA_HOOKLINE, _) => self.on_line(vm, &level, event.currentline as u32),
                (ffi::LUA_HOOKRET, _) => {
                    self.end_from(level.position + 1, End::Threw);
                    self.end_from(level.position, End::Returned);
                }
                (call, Callee::Native(native)) if is_call(call) => {
                    self.end_replaced(&level, call);
                    self.leave_innermost();
                    self.on_native_call(vm, state, &level, native);
                }
                (call, Callee::Lua(..)) if is_call(call) => {
                    self.end_replaced(&level, call);
                    self.on_call(vm, &level);
                }
                _ => {}
            }
        }
    }

    /// # Safety
    /// `state` must be running a hook.
    unsafe fn switch_to(&mut self, state: *mut ffi::lua_State) {
        let last = std::mem::replace(&mut self.state, state);
        // SAFETY: The registry has kept the last state alive, and the caller vouches for this one.
        let has_ended = unsafe {
            let has_ended = !last.is_null() && backend::has_ended(last);
            ffi::lua_pushthread(state);
            keep_as_last_state(state);
            has_ended
        };
        if has_ended {
            self.end_from(0, End::Threw);
        }
        unrecorded(|| {
            let resumed = self.others.remove(&state.addr()).unwrap_or_default();
            let left = std::mem::replace(&mut self.calls, resumed);
            if !left.is_empty() {
                self.others.insert(last.addr(), left);
            }
        });
        self.leave_innermost();
    }

    fn leave_innermost(&mut self) {
        if let Some(call) = self.calls.last_mut() {
            call.was_left = true;
        }
    }

    fn end_from(&mut self, position: usize, how: End) {
        while let Some(call) = self.calls.pop_if(|call| call.position >= position) {
            end(call.statement, how);
            end(call.function, how);
        }
    }

    /// Ends what is left when nobody listens any more, or the VM is detached.
    pub(crate) fn end_all(&mut self) {
        if !self.state.is_null() {
            self.state = std::ptr::null_mut();
            unrecorded(|| {
                let others = std::mem::take(&mut self.others);
                self.calls.extend(others.into_values().flatten());
            });
            self.end_from(0, End::Threw);
        }
    }

    /// Ends the calls whose place a new one has taken.
    fn end_replaced(&mut self, level: &Level, event: c_int) {
        if event == TAIL_CALL {
            return self.end_from(level.position, End::Returned);
        }
        self.end_from(level.position + 1, End::Threw);
        self.end_from(level.position, if IS_LUAJIT { End::Returned } else { End::Threw });
    }

    fn push(&mut self, call: Activation) {
        self.leave_innermost();
        unrecorded(|| self.calls.push(call));
    }

    fn on_call(&mut self, vm: &Vm, level: &Level) {
        let function = self.probes.function_of(vm, level, true);
        let probe = function.as_ref().and_then(|function| function.probe.get());
        let function = probe.map(|probe| probe.enter(interpreted()).keep());
        self.push(Activation { position: level.position, function, ..Activation::default() });
    }

    fn on_line(&mut self, vm: &Vm, level: &Level, line: u32) {
        let Callee::Lua(_, instruction) = level.callee else { return };
        self.end_from(level.position + 1, End::Threw);
        if self.calls.last().is_none_or(|call| call.position != level.position) {
            // The function was called before anybody listened.
            self.push(Activation { position: level.position, ..Activation::default() });
        }
        let Some(call) = self.calls.last_mut() else { return };
        // LuaJIT tells of a line again whenever a call in it returns.
        let is_repeated =
            IS_LUAJIT && call.was_left && line == call.line && instruction > call.instruction;
        (call.line, call.instruction, call.was_left) = (line, instruction, false);
        if !is_repeated {
            end(call.statement.take(), End::Returned);
            let probe = self.probes.line_of(vm, level, line);
            call.statement = probe.map(|probe| probe.enter(interpreted()).keep());
        }
    }

    /// # Safety
    /// `state` must be running the hook of this call.
    unsafe fn on_native_call(
        &mut self,
        vm: &Vm,
        state: *mut ffi::lua_State,
        level: &Level,
        native: Native,
    ) {
        // SAFETY: The caller vouches for the state. In a hook, its indices are the call's
        // arguments.
        unsafe {
            if native.address == vm.backend.error_handler() {
                let protected = backend::slot_of_same_function(state, level);
                return self.end_from(protected.unwrap_or(level.position), End::Threw);
            }
            if let Some(coroutine) = vm.backend.about_to_resume(state) {
                vm.set_hook(coroutine, Mode::Observed);
            }
            match self.role_of(vm, state, native) {
                FunctionRole::SetsHook => vm.engine.add_note(HOOK_REPLACED),
                FunctionRole::SetsFinalizer if ffi::lua_type(state, 2) == ffi::LUA_TFUNCTION => {
                    ffi::lua_pushvalue(state, 2);
                    self.probes.take_finalizer(vm, state);
                }
                FunctionRole::SetsMetatable if ffi::lua_type(state, 2) == ffi::LUA_TTABLE => {
                    // Lua keeps this string for good, so nothing is allocated.
                    ffi::lua_pushstring(state, c"__gc".as_ptr());
                    ffi::lua_rawget(state, 2);
                    self.probes.take_finalizer(vm, state);
                }
                _ => {}
            }
        }
    }

    /// # Safety
    /// `state` must be running a hook.
    unsafe fn role_of(
        &mut self,
        vm: &Vm,
        state: *mut ffi::lua_State,
        native: Native,
    ) -> FunctionRole {
        let role = vm.functions.with(|functions| {
            let is_unknown = native.id != 0 && !functions.library.contains_key(&native.id);
            // The function may be of a library that has been loaded since the last search.
            if is_unknown && unrecorded(|| self.searched_for.insert(native.id)) {
                // SAFETY: The caller vouches for the state.
                unrecorded(|| functions.library.extend(unsafe { library::scan(state) }));
            }
            functions.library.get(&native.id).map(|function| function.role)
        });
        role.flatten().unwrap_or(FunctionRole::Other)
    }
}
