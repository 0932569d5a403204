//! Lua 5.4. An allocation reads its stack at once. A signal may find that half changed, so it sets
//! a one-shot hook. [`Backend::read`] and [`Backend::wake`] run in the handler and the allocator.

mod bytecode;
mod coroutines;
mod layout;
mod levels;
mod position;
mod proto;

use std::ffi::c_int;

use mlua::thread::{ThreadEvent, ThreadTriggers};
use mlua::{Lua, Table, Thread, ffi};
use stackspy::guest::{GuestFrame, StackReading};

use self::coroutines::{LONGEST_CHAIN, Moment, Resumers, Running, is_active};
use self::layout::{CALLS_FINALIZER, State};
use self::levels::Slots;
pub(crate) use self::levels::{Handle, Levels, native_on_top, proto_on_top, slot_of_same_function};
use self::position::Positions;
pub(crate) use self::proto::Proto;
use crate::error::AttachError;
use crate::hook::{Hook, Mode};
use crate::level::Callee;
use crate::stack::{Context, Interpreted};
use crate::try_cell::TryCell;
use crate::vm::{Vm, failed};

#[allow(dead_code, unused_imports, reason = "mlua's constants hide these, where it has them")]
const _: () = {
    const LUA_GCGEN: c_int = 0;
    const LUA_OPIDIV: c_int = 0;
    {
        use mlua::ffi::*;
        assert!(
            LUA_GCGEN == 10 && LUA_OPIDIV == 6,
            "stackspy-lua needs mlua's feature `lua54`, or else its own feature `luajit`"
        );
    }
};

/// Each kind of value, with the functions that make it.
pub(crate) const CONSTRUCTORS: [(&str, &[&str]); 8] = [
    ("table", &["luaH_*"]),
    ("userdata", &["luaS_newudata"]),
    ("string", &["luaS_*", "createstrobj", "internshrstr", "prepbuffsize", "resizebox"]),
    ("closure", &["luaF_new?closure"]),
    ("upvalue", &["luaF_findupval", "luaF_initupvals"]),
    ("coroutine", &["lua_newthread"]),
    ("call stack", &["luaD_reallocstack", "luaD_growstack", "luaE_extendCI"]),
    ("bytecode", &["luaY_parser", "luaU_undump"]),
];

pub(crate) struct Backend {
    main: *mut ffi::lua_State,
    /// The index of a state's countdown among its `int`s.
    countdown: usize,
    error_handler: usize,
    resumers: Resumers,
    running: TryCell<Running>,
    /// Keeps the roots of `running` alive.
    anchors: Table,
    positions: TryCell<Positions>,
}

/// # Safety
/// `state` must be running, with a free slot.
pub(crate) unsafe fn main_state(state: *mut ffi::lua_State) -> *mut ffi::lua_State {
    // SAFETY: The registry holds the main state at this index, and the stack is restored.
    unsafe {
        ffi::lua_rawgeti(state, ffi::LUA_REGISTRYINDEX, ffi::LUA_RIDX_MAINTHREAD);
        let main = ffi::lua_tothread(state, -1);
        ffi::lua_pop(state, 1);
        main
    }
}

/// Whether a state has returned or failed.
///
/// # Safety
/// `state` must be a live state.
pub(crate) unsafe fn has_ended(state: *mut ffi::lua_State) -> bool {
    // SAFETY: The caller vouches for the state.
    unsafe { ffi::lua_status(state) != ffi::LUA_YIELD && !is_active(state) }
}

/// The countdown follows the count itself.
///
/// # Safety
/// `state` must be running a protected C function.
unsafe fn find_countdown(state: *mut ffi::lua_State) -> Option<usize> {
    const MOST_INTS: usize = 50;
    const MARK: c_int = 0x5ac5_b1e5;
    // SAFETY: The state is new and never runs. The search stops at the fields, inside the state.
    unsafe {
        let scratch = ffi::lua_newthread(state);
        Hook::counting(MARK).install(scratch);
        let is_mark = |at: usize| scratch.cast::<c_int>().add(at).read_volatile() == MARK;
        let found = (1..MOST_INTS).find(|&at| is_mark(at) && is_mark(at - 1));
        ffi::lua_pop(state, 1);
        found
    }
}

/// The address of the message handler of mlua's calls, if states are laid out as expected.
///
/// # Safety
/// `state` must be running a C function that mlua has called, whose one argument is `known`.
unsafe fn find_error_handler(state: *mut ffi::lua_State, known: &str) -> Option<usize> {
    // SAFETY: The caller vouches for the state. Each pointer is followed only once all before it
    // have proved right.
    unsafe {
        let fields = &*state.cast::<State>();
        let top = fields.top;
        ffi::lua_pushvalue(state, 1);
        let is_top = (&raw const fields.top).read_volatile() == top + size_of::<layout::Value>();
        ffi::lua_pop(state, 1);
        if !is_top || !(fields.stack..fields.stack_end).contains(&top) {
            return None;
        }
        proto_on_top(state).filter(|proto| proto.chunk_name() == known.as_bytes())?;
        let handler = levels::slot(state, Levels::of(state).next()?.position - 1);
        let Callee::Native(handler) = levels::callee(handler, std::ptr::null())? else {
            return None;
        };
        Some(handler.address)
    }
}

impl Backend {
    pub(crate) fn new(lua: &Lua) -> Result<Self, AttachError> {
        let load = || {
            let known = lua.load("").set_name(crate::source::OWN_CHUNK).into_function()?;
            let mut found = (std::ptr::null_mut(), None, None);
            // SAFETY: The closure runs as a protected C function, with that argument.
            unsafe {
                lua.exec_raw::<()>(known, |state| {
                    let handler = find_error_handler(state, crate::source::OWN_CHUNK);
                    found = (main_state(state), find_countdown(state), handler);
                })
            }?;
            let (main, Some(countdown), Some(error_handler)) = found else {
                return Err(mlua::Error::runtime(
                    "its states are not laid out as those of Lua 5.4",
                ));
            };
            let (resumers, running) = (Resumers::find(lua)?, TryCell::new(Running::new(main)));
            let anchors = lua.create_table_with_capacity(LONGEST_CHAIN, 0)?;
            let positions = TryCell::default();
            Ok(Self { main, countdown, error_handler, resumers, running, anchors, positions })
        };
        load().map_err(failed)
    }

    pub(crate) fn start(&self, vm: &Vm, _wants_stacks: bool) -> mlua::Result<()> {
        vm.lua.set_thread_event_callback(ThreadTriggers::ON_RESUME, |_, event| {
            let ThreadEvent::Resume(thread) = event else { return Ok(()) };
            // SAFETY: A thread's address is that of its state, which the handle keeps alive.
            let vm = unsafe { Vm::of(thread.to_pointer().cast_mut().cast()) };
            vm.map_or(Ok(()), |vm| vm.backend.add_root(&vm, &thread))
        });
        // The host may attach from inside a coroutine that it has resumed.
        self.add_root(vm, &vm.lua.current_thread())
    }

    /// Notes a coroutine that the host resumes, in the place of those that have stopped.
    fn add_root(&self, vm: &Vm, thread: &Thread) -> mlua::Result<()> {
        let state = thread.to_pointer().cast_mut().cast();
        let added = self.running.with(|Running { roots, .. }| {
            // SAFETY: The roots are anchored.
            let kept = 1 + roots.iter().rposition(|&root| unsafe { is_active(root) }).unwrap_or(0);
            if state == self.main || roots[kept..] == [state] {
                return Ok(());
            }
            let stopped = kept..roots.len();
            roots.truncate(kept);
            stopped.into_iter().try_for_each(|index| self.anchors.raw_set(index, mlua::Nil))?;
            self.anchors.raw_set(kept, thread).map(|()| stackspy::unrecorded(|| roots.push(state)))
        });
        // SAFETY: The handle keeps the state alive.
        unsafe { vm.set_hook(state, vm.resting_mode()) };
        added.unwrap_or(Ok(()))
    }

    pub(crate) fn stop(&self, vm: &Vm) {
        vm.lua.remove_thread_event_callback();
    }

    pub(crate) fn is_readable(&self) -> bool {
        true
    }

    /// Does nothing, since Lua 5.4 has no compiler.
    pub(crate) fn allow_compiling(&self, _: &Vm, _is_allowed: bool) {}

    pub(crate) fn main(&self) -> *mut ffi::lua_State {
        self.main
    }

    pub(crate) fn error_handler(&self) -> usize {
        self.error_handler
    }

    /// # Safety
    /// `state` must be a live state.
    pub(crate) unsafe fn countdown(&self, state: *mut ffi::lua_State) -> *mut c_int {
        // SAFETY: `find_countdown` vouches for the field.
        unsafe { state.cast::<c_int>().add(self.countdown) }
    }

    /// # Safety
    /// `state` must be running the hook of a call.
    pub(crate) unsafe fn about_to_resume(
        &self,
        state: *mut ffi::lua_State,
    ) -> Option<*mut ffi::lua_State> {
        // SAFETY: The caller vouches for the state.
        unsafe { self.resumers.target(state, Moment::Settled(None)) }
    }

    /// Visits the states whose hooks matter. Each state has its own hook.
    pub(crate) fn for_each_hooked_state(&self, mut visit: impl FnMut(*mut ffi::lua_State)) {
        self.running.with(|running| {
            running.roots.iter().copied().for_each(&mut visit);
            // SAFETY: The roots are anchored.
            unsafe { running.chain(&self.resumers, Moment::AnyInstruction) }
                .iter()
                .copied()
                .for_each(visit);
        });
    }

    pub(crate) fn wake(&self, vm: &Vm) {
        self.running.with(|running| {
            // SAFETY: The roots are anchored, and the chain's states are alive.
            unsafe {
                let chain = running.chain(&self.resumers, Moment::AnyInstruction);
                if chain.iter().any(|&state| runs_finalizer(state)) {
                    vm.waiting_note.set(Some(vm.notes.finalizers));
                }
                // Any of these states may run next, so each gets the hook.
                for &state in
                    if chain.is_empty() { std::slice::from_ref(&self.main) } else { chain }
                {
                    vm.set_hook(state, Mode::Armed);
                }
            }
        });
    }

    #[inline(always)]
    pub(crate) fn read(&self, vm: &Vm, reading: &mut StackReading<'_>) -> Option<()> {
        self.running.with(|running| {
            if reading.is_in_signal() {
                // SAFETY: The roots are anchored.
                let is_idle = running.roots.iter().all(|&root| !unsafe { is_active(root) });
                return is_idle.then_some(());
            }
            let moved = reading.moved_block();
            // SAFETY: The roots are anchored, and Lua stands at an allocation or at a call.
            unsafe {
                let chain = running.chain(&self.resumers, Moment::Settled(moved));
                let Some((&innermost, resumers)) = chain.split_last() else { return Some(()) };
                reading.entered_at((*innermost.cast::<State>()).error_jump);
                let mut levels = Levels::with_slots(innermost, Slots::of(innermost, moved)?);
                if moved.is_none() {
                    levels.next_instruction =
                        self.positions.with(|all| all.next_instruction(innermost))?;
                }
                if !vm.functions.with(|all| levels.push_recent(&all.recent, reading))? {
                    return Some(());
                }
                walk(vm, (levels, resumers), moved, Context::Ordinary, |frame| reading.push(frame))
            }
        })?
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
        self.running.with(|running| {
            // SAFETY: The roots are anchored, and the caller vouches for the moment.
            unsafe {
                let chain = running.chain(&self.resumers, Moment::Settled(None));
                // The state is not in the chain if C code has resumed it.
                let resumers = chain.split(|&other| other == state).next().unwrap_or_default();
                let mut levels = Levels::of(state);
                levels.by_ref().take(skipped).for_each(drop);
                walk(vm, (levels, resumers), None, context, add);
            }
        });
    }
}

/// Walks `levels`, and then those of the states that have resumed theirs, which come outermost
/// first.
///
/// # Safety
/// The states must be active, and stand at a call, a hook or an allocation that has moved this
/// block.
#[inline(always)]
unsafe fn walk(
    vm: &Vm,
    (mut levels, mut resumers): (Levels, &[*mut ffi::lua_State]),
    moved: Option<(usize, usize)>,
    context: Context,
    mut add: impl FnMut(GuestFrame) -> bool,
) -> Option<()> {
    vm.functions.with(|functions| {
        let mut wants_more = true;
        loop {
            functions.walk(levels, (context, Interpreted::All), |frame| {
                wants_more = add(frame);
                wants_more
            })?;
            let Some(&state) = resumers.split_off_last().filter(|_| wants_more) else {
                return Some(());
            };
            // SAFETY: The caller vouches for the state.
            levels = unsafe { Levels::with_slots(state, Slots::of(state, moved)?) };
        }
    })?
}

/// # Safety
/// `state` must be a live state.
unsafe fn runs_finalizer(state: *mut ffi::lua_State) -> bool {
    // SAFETY: The caller vouches for the state, whose list of calls is whole at every instruction.
    unsafe {
        let fields = &*state.cast::<State>();
        let mut calls = std::iter::successors(fields.call.as_ref(), |call| call.previous.as_ref());
        fields.allows_hooks == 0 && calls.any(|call| call.status & CALLS_FINALIZER != 0)
    }
}
