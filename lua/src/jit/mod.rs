//! LuaJIT. Stacks come from its own profiler, counts from a hook with the compiler off, and
//! compilation events from `jit.attach`.

mod profiler;

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use mlua::{Function, Lua, Table, ffi};
use stackspy::probe::RunningCompilation;
use stackspy::unrecorded;

use self::profiler::Profiler;
use crate::AttachError;
use crate::counts::{self, Prototype};
use crate::hook::{Hook, REPLACED, TRACING_MASK};
use crate::vm::{Vm, failed};

pub(crate) struct Backend {
    /// A state of our own, which lives as long as `_anchor`. Hooks and modes belong to the whole VM.
    state: *mut ffi::lua_State,
    _anchor: mlua::Thread,
    /// What `helpers.lua` returns.
    helpers: Table,
    profiler: RefCell<Option<Profiler>>,
    /// While tracing: the host's hook, and whether the compiler was on.
    before_tracing: Cell<Option<(Hook, bool)>>,
    compiling: RefCell<Option<RunningCompilation>>,
}

impl Backend {
    pub(crate) fn new(lua: &Lua) -> Result<Self, AttachError> {
        let load = || {
            let mut state = std::ptr::null_mut();
            // SAFETY: The new thread is the result.
            let _anchor =
                unsafe { lua.exec_raw((), |running| state = ffi::lua_newthread(running)) }?;
            // SAFETY: `on_trace` keeps to the rules of a C function.
            let on_trace = unsafe { lua.create_c_function(on_trace) }?;
            let helpers = lua.load(include_str!("helpers.lua")).set_name(HELPERS).call(on_trace)?;
            let (profiler, before_tracing, compiling) = Default::default();
            Ok(Self { state, _anchor, helpers, profiler, before_tracing, compiling })
        };
        load().map_err(failed)
    }

    fn help<T: mlua::FromLuaMulti>(
        &self,
        name: &str,
        arguments: impl mlua::IntoLuaMulti,
    ) -> mlua::Result<T> {
        self.helpers.raw_get::<Function>(name)?.call(arguments)
    }

    pub(crate) fn start(&self, _: &Vm, wants_stacks: bool) -> Result<(), AttachError> {
        // SAFETY: The state lives until after `stop`.
        self.profiler
            .replace(wants_stacks.then(|| unsafe { Profiler::start(self.state) }).transpose()?);
        self.help("listen", ()).map_err(failed)
    }

    pub(crate) fn stop(&self, _: &Vm) {
        // If this fails, the handler stays and finds no VM.
        let _ = self.help::<()>("stop_listening", ());
        self.profiler.take();
    }

    pub(crate) fn set_tracing(&self, vm: &Vm, is_tracing: bool) {
        // SAFETY: The state is anchored.
        let current = unsafe { Hook::of(self.state) };
        let install = |hook: Hook| {
            // SAFETY: As above.
            unsafe { hook.install(self.state) }
        };
        unrecorded(|| match self.before_tracing.get() {
            None if is_tracing => match self.help("stop_compiling", ()) {
                Ok(was_on) => {
                    vm.engine.add_note("hooks never fire in compiled code, so LuaJIT's compiler was off for these counts.");
                    self.before_tracing.set(Some((current, was_on)));
                    install(Hook {
                        function: Some(on_event),
                        mask: current.mask | TRACING_MASK,
                        ..current
                    });
                }
                Err(error) => vm.engine.add_note(&format!("Lua was not counted: {error}")),
            },
            Some((host, was_on)) if !is_tracing => {
                self.before_tracing.set(None);
                if current.is(on_event) {
                    install(host)
                } else {
                    vm.engine.add_note(REPLACED)
                }
                // If this fails, the program only runs slower.
                let _ = self.help::<()>("resume_compiling", was_on);
            }
            _ => {}
        });
    }
}

const HELPERS: &str = "=stackspy";

unsafe extern "C-unwind" fn on_event(state: *mut ffi::lua_State, event: *mut ffi::lua_Debug) {
    // SAFETY: Lua passes a live state and its event. The host's hook may raise an error, so it
    // comes last, when nothing is left to drop.
    unsafe {
        let host = Vm::of(state).and_then(|vm| {
            ffi::lua_getinfo(state, c"S".as_ptr(), event);
            if std::ffi::CStr::from_ptr((*event).source).to_bytes() != HELPERS.as_bytes() {
                counts::count(&vm, state, &mut *event);
            }
            vm.backend.before_tracing.get()?.0.listener((*event).event)
        });
        if let Some(host) = host {
            host(state, event);
        }
    }
}

/// The function of the event first, and then all inside it.
///
/// # Safety
/// The arguments must be those of a running hook, in a Lua function.
pub(crate) unsafe fn prototypes(
    vm: &Vm,
    state: *mut ffi::lua_State,
    event: &mut ffi::lua_Debug,
) -> Vec<Prototype> {
    // SAFETY: The caller vouches for the event. The function moves to the stack that mlua uses.
    let function = unsafe {
        ffi::lua_getinfo(state, c"f".as_ptr(), event);
        ffi::lua_xmove(state, vm.backend.state, 1);
        vm.lua.exec_raw::<Function>((), |used| ffi::lua_xmove(vm.backend.state, used, 1))
    };
    let lists: Vec<Vec<c_int>> =
        function.and_then(|function| vm.backend.help("prototypes", function)).unwrap_or_default();
    let prototype = |list: &Vec<c_int>| match list[..] {
        [first_line, last_line, ref lines @ ..] => {
            Some(Prototype { first_line, last_line, lines: lines.to_vec() })
        }
        _ => None,
    };
    let mut found: Vec<_> = lists.iter().filter_map(prototype).collect();
    found.extend(found.is_empty().then(|| Prototype {
        first_line: event.linedefined,
        last_line: event.lastlinedefined,
        lines: Vec::new(),
    }));
    found
}

/// Takes what happened to a trace, its number, its function, the position there, and more.
unsafe extern "C-unwind" fn on_trace(state: *mut ffi::lua_State) -> c_int {
    // SAFETY: LuaJIT passes those arguments, and none of these calls raises an error.
    unrecorded(|| unsafe {
        let Some(vm) = Vm::of(state) else { return };
        let (compilations, running) = (vm.engine.compilations(), vm.backend.compiling.take());
        match (std::ffi::CStr::from_ptr(ffi::lua_tostring(state, 1)).to_bytes(), running) {
            (b"start", _) => {
                let reason =
                    if ffi::lua_gettop(state) > 4 { "side exit" } else { "hot loop or call" };
                let mut function: ffi::lua_Debug = std::mem::zeroed();
                ffi::lua_pushvalue(state, 3);
                ffi::lua_getinfo(state, c">S".as_ptr(), &mut function);
                let name = vm
                    .functions
                    .try_borrow_mut()
                    .map(|mut all| all.name_without_level(&function))
                    .unwrap_or_default();
                vm.backend.compiling.replace(Some(compilations.start(&name, 1, reason)));
            }
            (b"stop", Some(running)) => running.finish(),
            (b"abort", Some(running)) => {
                running.fail(&format!("trace error {}", ffi::lua_tointeger(state, 5)))
            }
            (b"flush", _) => compilations.invalidate("all traces", 1, "flushed"),
            _ => {}
        }
    });
    0
}
