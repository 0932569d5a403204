//! An attached VM, and how callbacks from Lua and from stackspy reach it.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;

use mlua::{Lua, ffi};
use stackspy::guest::{self, DeferredStack, GuestFrame, StackReading};
use stackspy::probe::{Engine, ProbeListener, Subscription};
use stackspy::{Tag, unrecorded};

use crate::backend::{self, Backend};
use crate::error::AttachError;
use crate::functions::Functions;
use crate::hook::{Hook, HostsHooks, Mode, is_call};
use crate::library;
use crate::observer::{HOOK_REPLACED, Observer};
use crate::stack::{Context, Notes};
use crate::try_cell::TryCell;

const INTERPRETER: [&str; 9] = [
    "mlua::*",
    "mlua_sys::*",
    "stackspy_lua::*",
    "luaD_*",
    "luaV_*",
    "lj_*",
    "lua_pcall",
    "lua_pcallk",
    "lua_resume",
];
const MLUAS_DEPENDENCIES: [&str; 5] =
    ["bstr::*", "lock_api::*", "num_traits::*", "parking_lot*", "rustc_hash::*"];

pub(crate) struct Vm {
    /// This field is declared first, so that nothing calls us once the rest is gone.
    deferred: RefCell<Option<DeferredStack>>,
    pub(crate) backend: Backend,
    pub(crate) functions: TryCell<Functions>,
    pub(crate) hooks: TryCell<HostsHooks>,
    pub(crate) notes: Notes,
    /// What the VM was doing for the samples that wait.
    pub(crate) waiting_note: Cell<Option<GuestFrame>>,
    supplied: RefCell<Vec<GuestFrame>>,
    observer: RefCell<Observer>,
    is_observed: Cell<bool>,
    pub(crate) engine: Engine,
    /// The address of the VM's registry, which all its coroutines share.
    identity: *const c_void,
    listening: OnceCell<Subscription>,
    /// Keeps every state pointer valid.
    pub(crate) lua: Lua,
}

thread_local! {
    static ATTACHED: RefCell<Vec<Rc<Vm>>> = const { RefCell::new(Vec::new()) };
}

fn find(wanted: impl Fn(&Vm) -> bool) -> Option<Rc<Vm>> {
    ATTACHED.try_with(|all| all.try_borrow().ok()?.iter().find(|vm| wanted(vm)).cloned()).ok()?
}

/// Has the VM enter its probes only while some tool listens.
struct FollowsEngine {
    identity: usize,
    engine: Engine,
}

impl ProbeListener for FollowsEngine {
    fn observation_changed(&self, is_observed: bool) {
        match find(|vm| vm.identity.addr() == self.identity) {
            Some(vm) => vm.set_observed(is_observed),
            // Only its own thread may touch a VM, and this is another. Counts that stop too late
            // are ignored anyway.
            None if is_observed => self.engine.add_note(
                "a Lua VM on another thread is not counted. Start the tracer on that thread, or before attaching.",
            ),
            None => {}
        }
    }
}

pub(crate) fn failed(error: mlua::Error) -> AttachError {
    AttachError::Lua(error.to_string())
}

impl Vm {
    pub(crate) fn attach(
        lua: &Lua,
        engine: &Engine,
        wants_stacks: bool,
    ) -> Result<Rc<Self>, AttachError> {
        let mut identity = std::ptr::null();
        // SAFETY: Only reads the registry's address.
        unsafe {
            lua.exec_raw::<()>((), |state| {
                identity = ffi::lua_topointer(state, ffi::LUA_REGISTRYINDEX)
            })
        }
        .map_err(failed)?;
        if find(|vm| vm.identity == identity).is_some() {
            return Err(AttachError::AlreadyAttached);
        }
        INTERPRETER.into_iter().for_each(guest::declare_interpreter);
        MLUAS_DEPENDENCIES.into_iter().for_each(guest::declare_interpreter_dependency);
        for (kind, patterns) in backend::CONSTRUCTORS {
            patterns.iter().for_each(|pattern| guest::declare_constructor(pattern, kind));
        }
        let vm = Rc::new(Self {
            deferred: RefCell::default(),
            backend: Backend::new(lua)?,
            functions: TryCell::default(),
            hooks: TryCell::new(HostsHooks::new()),
            notes: Notes::new(),
            waiting_note: Cell::default(),
            supplied: RefCell::default(),
            observer: RefCell::default(),
            is_observed: Cell::new(false),
            engine: engine.clone(),
            identity,
            listening: OnceCell::new(),
            lua: lua.clone(),
        });
        ATTACHED.with_borrow_mut(|all| all.push(vm.clone()));
        vm.start(wants_stacks).map_err(failed).inspect_err(|_| vm.detach())?;
        Ok(vm)
    }

    fn start(&self, wants_stacks: bool) -> mlua::Result<()> {
        self.backend.start(self, wants_stacks)?;
        if !self.backend.is_readable() {
            self.engine.add_note(
                "this LuaJIT is not a recent one with 64-bit references, so it is not counted.",
            );
            self.deferred.replace(wants_stacks.then(DeferredStack::new));
            return Ok(());
        }
        // SAFETY: The closure runs as a C function.
        unsafe {
            self.lua.exec_raw::<()>((), |state| {
                self.functions.with(|functions| functions.library = library::scan(state));
                Observer::prepare(state);
            })
        }?;
        let data = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: Both functions are fit for a signal, and `self` stays in its `Rc` until
        // `deferred` is dropped.
        let deferred =
            || unsafe { DeferredStack::with_callback(wake, data).with_reader(read, data) };
        self.deferred.replace(wants_stacks.then(deferred));
        let listener =
            FollowsEngine { identity: self.identity.addr(), engine: self.engine.clone() };
        self.listening.get_or_init(|| self.engine.add_listener(listener));
        self.set_observed(self.engine.is_observed());
        Ok(())
    }

    pub(crate) fn detach(&self) {
        self.deferred.take();
        self.set_observed(false);
        if self.backend.is_readable() {
            self.set_hooks(Mode::Off);
        }
        self.backend.stop(self);
        // The guard may be in a thread-local that outlives this one.
        let _ = ATTACHED.try_with(|all| all.borrow_mut().retain(|vm| vm.identity != self.identity));
    }

    /// The attached VM that `state` belongs to. Drop the result before anything that may raise a
    /// Lua error, which skips destructors.
    ///
    /// # Safety
    /// `state` must be a live state.
    pub(crate) unsafe fn of(state: *mut ffi::lua_State) -> Option<Rc<Self>> {
        // SAFETY: The caller vouches for the state.
        let identity = unsafe { ffi::lua_topointer(state, ffi::LUA_REGISTRYINDEX) };
        find(|vm| vm.identity == identity)
    }

    pub(crate) fn resting_mode(&self) -> Mode {
        if self.is_observed.get() { Mode::Observed } else { Mode::Off }
    }

    /// # Safety
    /// `state` must be a live state of this VM.
    pub(crate) unsafe fn set_hook(&self, state: *mut ffi::lua_State, mode: Mode) {
        // SAFETY: The caller vouches for the state.
        self.hooks.with(|hooks| unsafe { hooks.set(&self.backend, state, mode) });
    }

    /// Sets the hooks of the states that are running. Any other state gets its own when it is
    /// resumed.
    pub(crate) fn set_hooks(&self, mode: Mode) {
        // SAFETY: The back end gives live states.
        self.backend.for_each_hooked_state(|state| unsafe { self.set_hook(state, mode) });
    }

    fn set_observed(&self, is_observed: bool) {
        if self.is_observed.replace(is_observed) == is_observed {
            return;
        }
        if !is_observed {
            // SAFETY: The main state lives as long as the VM.
            if unsafe { Hook::of(self.backend.main()) }.mode().0 != Mode::Observed {
                self.engine.add_note(HOOK_REPLACED);
            }
            self.set_hooks(Mode::Off);
            self.end_observation();
        }
        unrecorded(|| self.backend.allow_compiling(self, !is_observed));
        self.set_hooks(self.resting_mode());
    }

    /// Ends the executions that are still open. Inside an instrument, this is left to the end of
    /// its event.
    fn end_observation(&self) {
        if let Ok(mut observer) = self.observer.try_borrow_mut() {
            observer.end_all();
        }
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.deferred.try_borrow().is_ok_and(|it| it.as_ref().is_some_and(DeferredStack::is_wanted))
    }

    /// Handles an event, and returns the host's hook if that wants it too.
    ///
    /// # Safety
    /// The arguments must be those of a running hook, of this kind.
    pub(crate) unsafe fn handle_event(
        &self,
        state: *mut ffi::lua_State,
        event: &ffi::lua_Debug,
        kind: (Mode, bool),
    ) -> Option<ffi::lua_Hook> {
        let received = (&self.backend, state, event.event);
        // SAFETY: The caller vouches for the state.
        let host = self
            .hooks
            .with(|hooks| unsafe { hooks.handle_event(received, kind, self.resting_mode()) });
        if self.is_wanted() {
            // SAFETY: The state is running a hook. At a call, the waiting work was the caller's.
            unrecorded(|| unsafe { self.supply(state, is_call(event.event).into()) });
        }
        if kind.0 == Mode::Observed
            && self.is_observed.get()
            && let Ok(mut observer) = self.observer.try_borrow_mut()
        {
            // SAFETY: The state is running a hook for this event.
            unsafe { observer.handle_event(self, state, event) };
        }
        if !self.is_observed.get() {
            self.end_observation();
        }
        host.flatten()
    }

    /// # Safety
    /// `state` must be running a hook.
    unsafe fn supply(&self, state: *mut ffi::lua_State, skipped: usize) {
        let (deferred, mut frames) = (self.deferred.borrow(), self.supplied.take());
        frames.clear();
        frames.extend(self.waiting_note.take());
        let context = match guest::is_tag_sampled(&Tag::STATEMENT) {
            true => Context::WithStatements,
            false => Context::Ordinary,
        };
        let add = |frame| {
            frames.push(frame);
            true
        };
        // SAFETY: The caller vouches for the state.
        unsafe { self.backend.walk_in_hook(self, (state, skipped), context, add) };
        deferred.iter().for_each(|deferred| deferred.supply(frames.iter().copied()));
        self.supplied.replace(frames);
    }
}

unsafe extern "C" fn wake(vm: *mut c_void) {
    // SAFETY: `start` passed the VM, which outlives its deferred stack.
    let vm = unsafe { &*vm.cast::<Vm>() };
    vm.backend.wake(vm);
}

unsafe fn read(vm: *mut c_void, reading: &mut StackReading<'_>) -> bool {
    // SAFETY: `start` passed the VM, which outlives its deferred stack.
    let vm = unsafe { &*vm.cast::<Vm>() };
    vm.backend.read(vm, reading).is_some()
}
