//! Lua 5.4. When a stack is wanted, a one-shot hook is set, which walks it at the next
//! instruction, call or return. [`wake`] runs in the signal handler and the allocator hook.

mod bytecode;
mod coroutines;
mod slot;

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use mlua::{Lua, ffi};
use stackspy::guest::DeferredStack;

pub(crate) use self::bytecode::prototypes;
use self::coroutines::Wrapped;
use self::slot::{Mode, Slot};
use crate::hook::{REPLACED, is_call};
use crate::stack::Levels;
use crate::vm::{Vm, failed};
use crate::{AttachError, counts};

/// More than Lua lets coroutines nest.
const LONGEST_CHAIN: usize = 256;

pub(crate) struct Backend {
    /// Declared first, so that nothing wakes us once the rest is gone.
    deferred: RefCell<Option<DeferredStack>>,
    /// The main state, and the coroutines that it has resumed in turn. Hooks belong to one state,
    /// so all are set. An error may leave some at the end that no longer run.
    chain: Box<[Slot]>,
    length: Cell<usize>,
    /// Set while the chain or a hook changes, so that [`wake`] keeps out.
    is_changing: Cell<bool>,
    is_tracing: Cell<bool>,
    wrapped: RefCell<Option<Wrapped>>,
}

impl Backend {
    pub(crate) fn new(lua: &Lua) -> Result<Self, AttachError> {
        let mut main = std::ptr::null_mut();
        // SAFETY: The registry holds the main state at this index, and the stack is restored.
        unsafe {
            lua.exec_raw::<()>((), |state| {
                ffi::lua_rawgeti(state, ffi::LUA_REGISTRYINDEX, ffi::LUA_RIDX_MAINTHREAD);
                main = ffi::lua_tothread(state, -1);
                ffi::lua_pop(state, 1);
            })
        }
        .map_err(failed)?;
        let countdown = slot::find_countdown(lua)?;
        let chain: Box<[Slot]> = (0..LONGEST_CHAIN).map(|_| Slot::new(countdown)).collect();
        // SAFETY: The main state lives as long as the VM, which outlives us.
        unsafe { chain[0].take(main, None) };
        let (deferred, is_changing, is_tracing, wrapped) = Default::default();
        Ok(Self { deferred, chain, length: Cell::new(1), is_changing, is_tracing, wrapped })
    }

    pub(crate) fn start(&self, vm: &Vm, wants_stacks: bool) -> Result<(), AttachError> {
        self.wrapped.replace(Some(Wrapped::install(&vm.lua).map_err(failed)?));
        let data = std::ptr::from_ref(self).cast_mut().cast();
        // SAFETY: `wake` only sets hooks, and `self` stays in its `Rc` until `deferred` is dropped.
        self.deferred
            .replace(wants_stacks.then(|| unsafe { DeferredStack::with_callback(wake, data) }));
        Ok(())
    }

    pub(crate) fn stop(&self, vm: &Vm) {
        self.deferred.take();
        self.settle(vm);
        if let Some(wrapped) = self.wrapped.take() {
            wrapped.restore(&vm.lua);
        }
    }

    pub(crate) fn set_tracing(&self, vm: &Vm, is_tracing: bool) {
        self.is_tracing.set(is_tracing);
        self.settle(vm);
    }

    fn active(&self) -> &[Slot] {
        &self.chain[..self.length.get()]
    }

    fn is_wanted(&self) -> bool {
        self.deferred.borrow().as_ref().is_some_and(DeferredStack::is_wanted)
    }

    fn resting_mode(&self) -> Mode {
        if self.is_tracing.get() { Mode::Tracing } else { Mode::Off }
    }

    fn changing<T>(&self, change: impl FnOnce() -> T) -> T {
        self.is_changing.set(true);
        compiler_fence(SeqCst);
        let result = change();
        compiler_fence(SeqCst);
        self.is_changing.set(false);
        result
    }

    /// Gives every state in the chain the hook that it should have now.
    fn settle(&self, vm: &Vm) {
        if self.active().iter().any(Slot::was_replaced) {
            vm.engine.add_note(REPLACED);
        }
        self.changing(|| self.active().iter().for_each(|slot| slot.set(self.resting_mode())));
        if self.is_wanted() {
            self.arm();
        }
    }

    fn arm(&self) {
        if !self.is_changing.get() {
            let mode = Mode::Armed { is_tracing: self.is_tracing.get() };
            self.changing(|| self.active().iter().for_each(|slot| slot.set(mode)));
        }
    }

    /// Handles an event, and returns the host's hook if that wants it too.
    ///
    /// # Safety
    /// The arguments must be those of a running hook.
    unsafe fn hear(
        &self,
        vm: &Vm,
        state: *mut ffi::lua_State,
        event: &mut ffi::lua_Debug,
    ) -> Option<ffi::lua_Hook> {
        // SAFETY: The caller vouches for the state.
        let position = unsafe { self.position_of_running(state) }?;
        let host = self.changing(|| self.chain[position].hear(event.event, self.resting_mode()));
        if let Some(deferred) =
            self.deferred.borrow().as_ref().filter(|deferred| deferred.is_wanted())
            && let Ok(mut functions) = vm.functions.try_borrow_mut()
        {
            // At a call, the work that waits was the caller's.
            // SAFETY: We are in a hook, and the states of the chain are anchored.
            let mut levels = unsafe { Levels::new(state, is_call(event.event).into()) };
            let mut resumers = self.chain[..position].iter().rev();
            deferred.supply(std::iter::from_fn(|| {
                loop {
                    if let Some(frame) = levels.next(&mut functions, Some(0)) {
                        return Some(frame);
                    }
                    // SAFETY: As above.
                    levels = unsafe { Levels::new(resumers.next()?.state(), 0) };
                }
            }));
        }
        if self.is_tracing.get() {
            // SAFETY: The caller vouches for the event.
            unsafe { counts::count(vm, state, event) };
        }
        host
    }
}

unsafe extern "C" fn wake(backend: *mut c_void) {
    // SAFETY: `start` passed the backend, which outlives its deferred stack.
    unsafe { &*backend.cast::<Backend>() }.arm();
}

unsafe extern "C-unwind" fn on_event(state: *mut ffi::lua_State, event: *mut ffi::lua_Debug) {
    // SAFETY: Lua passes a live state and its event. The host's hook may raise an error or yield,
    // so it comes last, when nothing is left to drop.
    unsafe {
        let host = match Vm::of(state) {
            Some(vm) => vm.backend.hear(&vm, state, &mut *event),
            None => {
                // A coroutine that inherited this hook has outlived the attachment.
                ffi::lua_sethook(state, None, 0, 0);
                None
            }
        };
        if let Some(host) = host {
            host(state, event);
        }
    }
}
