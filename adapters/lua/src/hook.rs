//! Shares a state's one hook with the host. Runs in the signal handler and the allocator.
//!
//! Hazards: a coroutine inherits its creator's hook, and may be collected at any time. So the
//! hook's function alone tells what a state has, and a state is touched only while it runs.
//! `lua_sethook` restarts the count of instructions, which would keep a host's timeout from ever
//! firing. Lua has no call to restore what is left of the count, so that field is carried over.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use hashbrown::HashMap;
use mlua::ffi;

use crate::backend::{self, Backend};
use crate::vm::Vm;

/// How many more states a signal handler can find with hooks of the host's.
const SPARE_ENTRIES: usize = 256;

#[derive(Clone, Copy, Default)]
pub(crate) struct Hook {
    pub(crate) function: Option<ffi::lua_Hook>,
    pub(crate) mask: c_int,
    pub(crate) count: c_int,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// The state has the host's hook, or none.
    Off,
    /// Our hook runs once, at the next instruction, call or return.
    Armed,
    /// Our hook runs at each call, line and return.
    Observed,
}

macro_rules! hook {
    ($mode:expr, $is_shared:expr) => {{
        unsafe extern "C-unwind" fn hook(state: *mut ffi::lua_State, event: *mut ffi::lua_Debug) {
            // SAFETY: Lua passes a live state and its event.
            unsafe { on_event(state, event, ($mode, $is_shared)) }
        }
        (hook, $mode, $is_shared)
    }};
}

/// Our functions, each with its mode and whether it stands in for one of the host's.
static OURS: [(ffi::lua_Hook, Mode, bool); 4] = [
    hook!(Mode::Armed, false),
    hook!(Mode::Armed, true),
    hook!(Mode::Observed, false),
    hook!(Mode::Observed, true),
];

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

    /// A hook that only counts, for an experiment on a state that does not run.
    pub(crate) fn counting(count: c_int) -> Self {
        Self { function: Some(OURS[0].0), mask: ffi::LUA_MASKCOUNT, count }
    }

    /// The hook's mode, and whether it stands in for a hook of the host's.
    pub(crate) fn mode(self) -> (Mode, bool) {
        let is_it = |ours| self.function.is_some_and(|own| std::ptr::fn_addr_eq(own, ours));
        let found = OURS.iter().find(|(function, ..)| is_it(*function));
        found.map_or((Mode::Off, false), |&(_, mode, is_shared)| (mode, is_shared))
    }

    /// Our hook for a mode, with the events of this hook too.
    fn replaced_for(self, mode: Mode) -> Self {
        let ours = OURS.iter().find(|ours| (ours.1, ours.2) == (mode, self.function.is_some()));
        // Without calls and returns, a native function's time would go to its caller.
        let mask = self.mask | ffi::LUA_MASKCALL | ffi::LUA_MASKRET;
        match (mode, ours.map(|ours| ours.0)) {
            (Mode::Off, _) => self,
            (Mode::Armed, function) => Self { function, mask: mask | ffi::LUA_MASKCOUNT, count: 1 },
            (Mode::Observed, function) => Self { function, mask: mask | ffi::LUA_MASKLINE, ..self },
        }
    }

    /// The function, if this hook has asked for the event.
    fn listener(self, event: c_int) -> Option<ffi::lua_Hook> {
        let event = if is_call(event) { ffi::LUA_HOOKCALL } else { event };
        self.function.filter(|_| self.mask & 1 << event != 0)
    }
}

/// LuaJIT has no event for tail calls, and never sends this number.
pub(crate) const TAIL_CALL: c_int = 4;

pub(crate) fn is_call(event: c_int) -> bool {
    event == ffi::LUA_HOOKCALL || event == TAIL_CALL
}

#[derive(Clone, Copy, Default)]
struct Replaced {
    hook: Hook,
    /// While our hook is armed, the instructions until the count of the host's hook is up.
    remaining: c_int,
}

/// The host's hooks that ours stand in for.
pub(crate) struct HostsHooks {
    /// The host's hooks, by the address of the count. A state that has gone may leave its entry.
    replaced: HashMap<usize, Replaced>,
    /// The hook that was last replaced, for a coroutine that has inherited ours.
    latest: Hook,
}

impl HostsHooks {
    pub(crate) fn new() -> Self {
        Self { replaced: HashMap::with_capacity(SPARE_ENTRIES), latest: Hook::default() }
    }

    fn entry(&self, countdown: *mut c_int) -> Replaced {
        let inherited = Replaced { hook: self.latest, remaining: self.latest.count };
        self.replaced.get(&countdown.addr()).copied().unwrap_or(inherited)
    }

    /// Sets a state's hook for a mode, without allocating. A state that is observed has enough safe
    /// points, and is not armed.
    ///
    /// # Safety
    /// `state` must be a live state of the back end's VM.
    pub(crate) unsafe fn set(&mut self, backend: &Backend, state: *mut ffi::lua_State, mode: Mode) {
        // SAFETY: The caller vouches for the state, and the back end for its field.
        unsafe {
            let (current, countdown) = (Hook::of(state), backend.countdown(state));
            let replaced = match current.mode() {
                (before, _) if before == mode => return,
                (Mode::Observed, _) if mode == Mode::Armed => return,
                (Mode::Off, _) => Replaced { hook: current, remaining: *countdown },
                (_, false) => Replaced::default(),
                (Mode::Armed, true) => self.entry(countdown),
                (Mode::Observed, true) => {
                    Replaced { remaining: *countdown, ..self.entry(countdown) }
                }
            };
            if mode == Mode::Off {
                self.replaced.remove(&countdown.addr());
            } else if replaced.hook.function.is_some() {
                if self.replaced.len() == self.replaced.capacity() {
                    return;
                }
                self.replaced.insert(countdown.addr(), replaced);
                self.latest = replaced.hook;
            }
            replaced.hook.replaced_for(mode).install(state);
            *countdown = if mode == Mode::Armed { 1 } else { replaced.remaining };
        }
    }

    /// Goes over to `resting`, and returns the host's hook if the event is for that too.
    ///
    /// # Safety
    /// `state` must be running our hook of this kind.
    #[inline]
    pub(crate) unsafe fn handle_event(
        &mut self,
        (backend, state, event): (&Backend, *mut ffi::lua_State, c_int),
        (mode, is_shared): (Mode, bool),
        resting: Mode,
    ) -> Option<ffi::lua_Hook> {
        let mut listener = None;
        if is_shared {
            stackspy::unrecorded(|| self.replaced.reserve(SPARE_ENTRIES));
            // SAFETY: The caller vouches for the state.
            let countdown = unsafe { backend.countdown(state) };
            let Replaced { hook, remaining } = self.entry(countdown);
            listener = hook.listener(event);
            if (mode, event) == (Mode::Armed, ffi::LUA_HOOKCOUNT) && listener.is_some() {
                // One instruction has passed.
                let is_due = remaining <= 1;
                let remaining = if is_due { hook.count } else { remaining - 1 };
                self.replaced.insert(countdown.addr(), Replaced { hook, remaining });
                listener = listener.filter(|_| is_due);
            }
        }
        if mode != resting {
            // SAFETY: The caller vouches for the state.
            unsafe { self.set(backend, state, resting) };
        }
        listener
    }
}

/// # Safety
/// The arguments must be those of a running hook, of this kind.
unsafe fn on_event(state: *mut ffi::lua_State, event: *mut ffi::lua_Debug, kind: (Mode, bool)) {
    // SAFETY: The caller vouches for the arguments. The host's hook may raise an error or yield,
    // so it comes last, when nothing is left to drop.
    unsafe {
        let handle_event = || match Vm::of(state) {
            Some(vm) => vm.handle_event(state, &*event, kind),
            None => {
                // A coroutine has kept our hook beyond the attachment.
                let hosts = kind.1.then(|| Hook::of(backend::main_state(state)));
                hosts.filter(|hook| hook.mode().0 == Mode::Off).unwrap_or_default().install(state);
                None
            }
        };
        if let Some(host) = contain_panic(state, handle_event) {
            host(state, event);
        }
    }
}

/// Makes a Lua error of a panic, which must not unwind through Lua's own frames.
///
/// # Safety
/// `state` must be running a hook or a C function, whose frames hold nothing to drop.
pub(crate) unsafe fn contain_panic<T: Copy>(
    state: *mut ffi::lua_State,
    work: impl FnOnce() -> T,
) -> T {
    if let Ok(result) = catch_unwind(AssertUnwindSafe(work)).map_err(drop) {
        return result;
    }
    // SAFETY: The caller vouches for the state, and the message has no placeholder.
    unsafe { ffi::luaL_error(state, c"an instrument or listener of stackspy panicked".as_ptr()) };
    unreachable!("a Lua error does not return")
}
