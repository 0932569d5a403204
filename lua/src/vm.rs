//! An attached VM, and how callbacks from Lua find it.

use std::cell::{OnceCell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;

use mlua::{Lua, ffi};
use stackspy::probe::{Engine, ProbeListener, Subscription};
use stackspy::{CpuTracer, guest};

use crate::AttachError;
use crate::backend::Backend;
use crate::counts::Counts;
use crate::functions::Functions;

pub(crate) struct Vm {
    pub(crate) backend: Backend,
    pub(crate) functions: RefCell<Functions>,
    pub(crate) counts: RefCell<Counts>,
    pub(crate) engine: Engine,
    /// The address of its registry, which all its coroutines share.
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

/// Starts and stops counting when the tracer does.
struct FollowsTracer {
    identity: usize,
    engine: Engine,
}

impl ProbeListener for FollowsTracer {
    fn tracing_changed(&self, is_collecting: bool) {
        match find(|vm| vm.identity.addr() == self.identity) {
            Some(vm) => vm.backend.set_tracing(&vm, is_collecting),
            // Only its own thread may touch a VM. Counts that stop too late are ignored anyway.
            None if is_collecting => self.engine.add_note(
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
        for pattern in [
            "mlua::*",
            "mlua_sys::*",
            "stackspy_lua::*",
            "luaD_*",
            "luaV_*",
            "lj_*",
            "lua_pcall",
            "lua_pcallk",
        ] {
            guest::declare_interpreter(pattern);
        }
        let vm = Rc::new(Self {
            backend: Backend::new(lua)?,
            functions: RefCell::default(),
            counts: RefCell::default(),
            engine: engine.clone(),
            identity,
            listening: OnceCell::new(),
            lua: lua.clone(),
        });
        ATTACHED.with_borrow_mut(|all| all.push(vm.clone()));
        vm.backend.start(&vm, wants_stacks).inspect_err(|_| vm.detach())?;
        let listener = FollowsTracer { identity: identity.addr(), engine: engine.clone() };
        vm.listening.get_or_init(|| engine.add_listener(listener));
        vm.backend.set_tracing(&vm, CpuTracer::find(engine).is_collecting());
        Ok(vm)
    }

    pub(crate) fn detach(&self) {
        self.backend.set_tracing(self, false);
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
}
