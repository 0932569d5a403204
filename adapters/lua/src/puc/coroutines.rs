//! Finds the coroutines that are running, from the calls that have resumed them. So a switch costs
//! nothing. Runs in the signal handler and the allocator.
//!
//! Hazard: a signal may come while a result is written over a function, whose tag then belongs to
//! another value. So there the kernel is asked before a pointer is followed.

use mlua::{Lua, ffi};

use super::layout::{
    C_CLOSURE, COLLECTABLE, Closure, IS_C_CALL, LIGHT_C_FUNCTION, State, THREAD, Value,
};
use super::levels::Slots;

/// The most coroutines to follow, which is more than Lua lets nest.
pub(super) const LONGEST_CHAIN: usize = 256;

/// When the states are looked at.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    AnyInstruction,
    /// At a call, a hook or an allocation, which may have moved this block.
    Settled(Option<(usize, usize)>),
}

/// The addresses of the library's functions that run a coroutine.
#[derive(Clone, Copy, Default)]
pub(super) struct Resumers {
    resume: usize,
    close: usize,
    wrapped: usize,
}

impl Resumers {
    /// Finds the functions in a new copy of the library, whatever a script has done to its own.
    pub(super) fn find(lua: &Lua) -> mlua::Result<Self> {
        let mut found = Self::default();
        // SAFETY: The closure runs as a protected C function, and has nothing to drop.
        unsafe {
            lua.exec_raw::<()>((), |state| {
                let on_top =
                    || ffi::lua_tocfunction(state, -1).map_or(0, |function| function as usize);
                ffi::luaopen_coroutine(state);
                ffi::lua_getfield(state, 1, c"resume".as_ptr());
                found.resume = on_top();
                ffi::lua_getfield(state, 1, c"close".as_ptr());
                found.close = on_top();
                ffi::lua_getfield(state, 1, c"wrap".as_ptr());
                ffi::lua_pushvalue(state, -1);
                ffi::lua_call(state, 1, 1);
                found.wrapped = on_top();
                ffi::lua_settop(state, 0);
            })
        }?;
        Ok(found)
    }

    /// The coroutine that the innermost call of `state` resumes, is about to, or just has.
    ///
    /// # Safety
    /// `state` must be a live state, and `moment` true.
    #[inline(always)]
    pub(super) unsafe fn target(
        &self,
        state: *mut ffi::lua_State,
        moment: Moment,
    ) -> Option<*mut ffi::lua_State> {
        // SAFETY: The caller vouches for the state. What a signal may find torn is probed first.
        unsafe {
            let fields = &*state.cast::<State>();
            if (*fields.call).status & IS_C_CALL == 0 {
                return None;
            }
            let (moved, is_settled) = match moment {
                Moment::Settled(moved) => (moved, true),
                Moment::AnyInstruction => (None, false),
            };
            let function = Slots::of(state, moved)?.function_of(&*fields.call);
            let is_in_stack = (fields.stack..fields.stack_end).contains(&function.addr());
            if !(is_settled || is_in_stack && is_readable(function.cast::<[Value; 2]>())) {
                return None;
            }
            let pointer = (*function).payload.pointer;
            let thread = match (*function).tag {
                LIGHT_C_FUNCTION if [self.resume, self.close].contains(&pointer.addr()) => {
                    function.add(1)
                }
                C_CLOSURE if is_settled || is_readable(pointer.cast::<Closure>()) => {
                    let closure = pointer.cast::<Closure>();
                    let is_wrapped = (*closure).tag == C_CLOSURE & !COLLECTABLE
                        && (*closure).code.addr() == self.wrapped;
                    is_wrapped.then_some(&raw const (*closure).first_upvalue)?
                }
                _ => return None,
            };
            ((*thread).tag == THREAD).then(|| (*thread).payload.pointer.cast_mut().cast())
        }
    }
}

/// Whether a state is running, or waits for one that it has resumed.
///
/// # Safety
/// `state` must be a live state.
#[inline(always)]
pub(super) unsafe fn is_active(state: *mut ffi::lua_State) -> bool {
    // SAFETY: The caller vouches for the state.
    unsafe {
        let fields = &*state.cast::<State>();
        i32::from(fields.status) == ffi::LUA_OK && !(*fields.call).previous.is_null()
    }
}

#[cfg(target_os = "linux")]
fn is_readable<T>(value: *const T) -> bool {
    let operation = libc::c_long::from(libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG);
    // SAFETY: Waking and moving no waiters only reads the word, and the kernel checks the address.
    let has_word = |address: usize| unsafe {
        let errno = libc::__errno_location();
        let before = *errno;
        let result =
            libc::syscall(libc::SYS_futex, address, operation, 0usize, 0usize, address, 0usize);
        let is_refused = result < 0 && *errno != libc::EAGAIN;
        *errno = before;
        !is_refused
    };
    let (first, last) = (value.addr(), value.addr().wrapping_add(size_of::<T>() - 4));
    value.is_aligned() && has_word(first) && (first / 4096 == last / 4096 || has_word(last))
}

/// Always true: no signal handler runs this on these platforms.
#[cfg(not(target_os = "linux"))]
fn is_readable<T>(_: *const T) -> bool {
    true
}

pub(super) struct Running {
    /// The main state, and then those that the host has resumed. Some may have stopped.
    pub(super) roots: Vec<*mut ffi::lua_State>,
    chain: Vec<*mut ffi::lua_State>,
}

impl Running {
    pub(super) fn new(main: *mut ffi::lua_State) -> Self {
        Self { roots: vec![main], chain: Vec::with_capacity(LONGEST_CHAIN) }
    }

    /// The active states, outermost first.
    ///
    /// # Safety
    /// The roots must be alive, and `moment` true.
    #[inline(always)]
    pub(super) unsafe fn chain(
        &mut self,
        resumers: &Resumers,
        moment: Moment,
    ) -> &[*mut ffi::lua_State] {
        self.chain.clear();
        for &root in &self.roots {
            let mut next = Some(root);
            // SAFETY: The caller vouches for the root, and each call keeps its target alive.
            unsafe {
                while let Some(state) = next.filter(|&state| is_active(state))
                    && self.chain.len() < LONGEST_CHAIN
                    && !self.chain.contains(&state)
                {
                    self.chain.push(state);
                    next = resumers.target(state, moment);
                }
            }
        }
        &self.chain
    }
}
