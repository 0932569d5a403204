//! LuaJIT. Compiled code is never left on our account: its inlined frames come from the registry of
//! generated code, and their callers from the Lua stack, which stands still meanwhile. A signal in
//! the interpreter sets a one-shot hook. [`Backend::read`] and [`Backend::wake`] run in the handler
//! and the allocator.

mod aborts;
mod fields;
mod layout;
mod levels;
mod places;
mod proto;
mod traces;

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use mlua::{Function, Lua, Table, ffi};
use stackspy::guest::{GuestFrame, StackReading};

use self::fields::Fields;
use self::layout::{Current, IN_COLLECTOR, IN_FINALIZER, LEAVING_TRACE, State};
pub(crate) use self::levels::{Handle, Levels, native_on_top, proto_on_top, slot_of_same_function};
pub(crate) use self::proto::Proto;
use self::traces::{Recording, Traces, on_record, on_trace};
use crate::error::AttachError;
use crate::hook::{Hook, Mode};
use crate::source::OWN_CHUNK;
use crate::stack::{Context, Interpreted};
use crate::try_cell::TryCell;
use crate::vm::{Vm, failed};

/// Each kind of value, with the functions that make it.
pub(crate) const CONSTRUCTORS: [(&str, &[&str]); 9] = [
    ("table", &["lj_tab_*", "newtab", "rehashtab"]),
    ("string", &["lj_str_*", "lj_buf_*", "buf_grow"]),
    ("closure", &["lj_func_new*", "func_newL"]),
    ("userdata", &["lj_udata_new"]),
    ("cdata", &["lj_cdata_*", "lj_cf_ffi_new"]),
    ("coroutine", &["lj_state_new"]),
    ("call stack", &["lj_state_*stack*", "resizestack"]),
    ("bytecode", &["lj_parse", "lj_bcread"]),
    ("trace", &["trace_state", "lj_trace_ins"]),
];

pub(crate) struct Backend {
    /// Where LuaJIT keeps the fields that move; `None` if the layout is not known.
    fields: Option<Fields>,
    /// What `helpers.lua` returns.
    helpers: Table,
    wants_stacks: Cell<bool>,
    traces: TryCell<Traces>,
    recording: RefCell<Option<Recording>>,
    /// The state of the recording that the last event has aborted.
    just_aborted: Cell<Option<*mut State>>,
    /// Whether a trace is being recorded, which a new hook would abort.
    is_compiling: Cell<bool>,
    /// Whether the samples that wait have their innermost frames from a trace.
    waits_in_trace: Cell<bool>,
    has_stopped_compiler: Cell<bool>,
}

/// All states share one hook.
///
/// # Safety
/// The call is always sound here, and unsafe only to match Lua 5.4.
pub(crate) unsafe fn main_state(state: *mut ffi::lua_State) -> *mut ffi::lua_State {
    state
}

/// Whether a state has returned or failed.
///
/// # Safety
/// `state` must be a live state.
pub(crate) unsafe fn has_ended(state: *mut ffi::lua_State) -> bool {
    // SAFETY: The caller vouches for the state.
    unsafe {
        ffi::lua_status(state) != ffi::LUA_YIELD && (*state.cast::<State>()).native_frame == 0
    }
}

impl Backend {
    pub(crate) fn new(lua: &Lua) -> Result<Self, AttachError> {
        let load = || {
            let chunk =
                lua.load(include_str!("helpers.lua")).set_name(OWN_CHUNK).into_function()?;
            let (mut fields, handlers) = (None, lua.create_table()?);
            // SAFETY: The closure runs as a C function with that argument, and both handlers keep
            // to the rules of one.
            unsafe {
                lua.exec_raw::<()>(&chunk, |state| fields = Fields::find(state))?;
                handlers.raw_set("trace", lua.create_c_function(on_trace)?)?;
                handlers.raw_set("record", lua.create_c_function(on_record)?)?;
            }
            let attached = |lua: &Lua, ()| lua.named_registry_value::<Option<Table>>("_VMEVENTS");
            Ok(Self {
                fields,
                helpers: chunk.call((handlers, lua.create_function(attached)?))?,
                wants_stacks: Cell::new(false),
                traces: TryCell::default(),
                recording: RefCell::default(),
                just_aborted: Cell::default(),
                is_compiling: Cell::new(false),
                waits_in_trace: Cell::new(false),
                has_stopped_compiler: Cell::new(false),
            })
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

    pub(crate) fn start(&self, _: &Vm, wants_stacks: bool) -> mlua::Result<()> {
        self.wants_stacks.set(wants_stacks && self.is_readable());
        self.help("listen", self.wants_stacks.get())
    }

    pub(crate) fn stop(&self, _: &Vm) {
        // If this fails, the handlers stay and find no VM.
        let _ = self.help::<()>("stop_listening", ());
    }

    pub(crate) fn is_readable(&self) -> bool {
        self.fields.is_some()
    }

    pub(crate) fn allow_compiling(&self, vm: &Vm, is_allowed: bool) {
        if !is_allowed {
            let was_on = self.help("stop_compiling", ());
            vm.engine.add_note(&match &was_on {
                Ok(_) => "hooks never fire in compiled code, so LuaJIT's compiler was off for these counts.".to_owned(),
                Err(error) => format!("compiled Lua was not counted: {error}"),
            });
            self.has_stopped_compiler.set(was_on.unwrap_or(false));
        } else if self.has_stopped_compiler.take() {
            // If this fails, the program only runs slower.
            let _ = self.help::<()>("resume_compiling", ());
        }
    }

    /// The methods below are only for a VM that is readable.
    #[inline(always)]
    fn fields(&self) -> &Fields {
        self.fields.as_ref().expect("the VM is readable")
    }

    pub(crate) fn main(&self) -> *mut ffi::lua_State {
        // SAFETY: The global state lives as long as the VM.
        unsafe { (*self.fields().global).main.cast() }
    }

    pub(crate) fn error_handler(&self) -> usize {
        self.fields().error_handler
    }

    /// # Safety
    /// The call is always sound here, and unsafe only to match Lua 5.4.
    pub(crate) unsafe fn countdown(&self, _: *mut ffi::lua_State) -> *mut c_int {
        self.fields().countdown
    }

    /// A coroutine needs no hook of its own.
    ///
    /// # Safety
    /// The call is always sound here, and unsafe only to match Lua 5.4.
    pub(crate) unsafe fn about_to_resume(
        &self,
        _: *mut ffi::lua_State,
    ) -> Option<*mut ffi::lua_State> {
        None
    }

    pub(crate) fn for_each_hooked_state(&self, mut visit: impl FnMut(*mut ffi::lua_State)) {
        visit(self.main());
    }

    /// The frame for what the VM is doing, if that is no function's own work.
    #[inline(always)]
    fn note(&self, vm: &Vm) -> Option<GuestFrame> {
        // SAFETY: The global state lives as long as the VM.
        match unsafe { (*self.fields().global).activity } {
            IN_COLLECTOR => Some(vm.notes.collector),
            LEAVING_TRACE => Some(vm.notes.trace_exit),
            ..LEAVING_TRACE => Some(vm.notes.compiler),
            _ => None,
        }
    }

    pub(crate) fn wake(&self, vm: &Vm) {
        let Fields { global, current, .. } = *self.fields();
        // SAFETY: The global state lives as long as the VM.
        let (hook_mask, trace_base) = unsafe { ((*global).hook_mask, (*current).trace_base) };
        let finalizer = (hook_mask & IN_FINALIZER != 0).then_some(vm.notes.finalizers);
        let compiler = self.is_compiling.get().then_some(vm.notes.compiler);
        if let Some(note) = finalizer.or(self.note(vm)).or(compiler) {
            vm.waiting_note.set(Some(note));
        }
        self.waits_in_trace.set(trace_base != 0);
        if self.is_compiling.get() {
            return;
        }
        // The signal that armed the hook may have interrupted LuaJIT's own change of its mask or its
        // dispatch table, which then undid a part of ours. So a hook that has not fired is set anew.
        // SAFETY: The main state lives as long as the VM.
        if unsafe { Hook::of(self.main()) }.mode().0 == Mode::Armed {
            vm.set_hooks(Mode::Off);
        }
        vm.set_hooks(Mode::Armed);
    }

    #[inline(always)]
    pub(crate) fn read(&self, vm: &Vm, reading: &mut StackReading<'_>) -> Option<()> {
        // SAFETY: LuaJIT forgets its current state when it frees that. A trace never moves the
        // stack or changes its callers' frames. Anywhere else, it is read only at a call or an
        // allocation.
        let (levels, interpreted) = unsafe {
            let Current { state, trace_base } = *self.fields().current;
            let is_active = |state: &*mut State| !state.is_null() && (**state).native_frame != 0;
            let Some(state) = [state, self.main().cast()].into_iter().find(is_active) else {
                return Some(());
            };
            reading.entered_at((*state).native_frame);
            if trace_base != 0 {
                let mut callers = Levels::from(state, trace_base, 0);
                callers.leave();
                (callers, Interpreted::None)
            } else if reading.is_in_signal() {
                return None;
            } else {
                (Levels::interpreted(state, reading.moved_block()), Interpreted::Innermost)
            }
        };
        if let Some(note) = self.note(vm) {
            reading.push(note);
        }
        if reading.lacks_generated_frames() {
            // SAFETY: The global state lives as long as the VM.
            let number = u16::try_from(unsafe { (*self.fields().global).activity }).unwrap_or(0);
            let frames =
                self.traces.with(|traces| traces.get(&number).map(|trace| trace.frames))?;
            frames.into_iter().flatten().for_each(|frame| _ = reading.push(frame));
        }
        let context = if reading.is_in_signal() { Context::Signal } else { Context::Ordinary };
        vm.functions.with(|all| all.walk(levels, (context, interpreted), |it| reading.push(it)))?
    }

    /// # Safety
    /// `state` must be running a hook.
    pub(crate) unsafe fn walk_in_hook(
        &self,
        vm: &Vm,
        (state, skipped): (*mut ffi::lua_State, usize),
        context: Context,
        add: impl FnMut(GuestFrame) -> bool,
    ) {
        let (skipped, interpreted) = match self.waits_in_trace.take() {
            true => (skipped + 1, Interpreted::None),
            false => (skipped, Interpreted::Innermost),
        };
        // SAFETY: The caller vouches for the state.
        let levels = unsafe { Levels::of(state) }.skip(skipped);
        vm.functions.with(|functions| functions.walk(levels, (context, interpreted), add));
    }
}
