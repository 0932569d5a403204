//! Reads the calls of one Lua 5.4 state. Runs in the allocator too.

use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

use mlua::ffi;
use stackspy::guest::StackReading;

use super::layout::{C_CLOSURE, CallInfo, Closure, LIGHT_C_FUNCTION, LUA_CLOSURE, State, Value};
use super::proto::Proto;
use crate::level::{Callee, Level, Native, Stamp};
use crate::recent::RecentFrames;

/// Lets Lua itself be asked about a level.
#[derive(Clone, Copy)]
pub(crate) struct Handle {
    state: NonNull<ffi::lua_State>,
    /// The level's number. The field is a whole word, since a narrower one stalls each copy.
    level: usize,
}

impl Handle {
    /// The name under which the caller called the function.
    pub(crate) fn called_as(self) -> Option<String> {
        // SAFETY: `Levels` vouches for the level. Neither call changes the state or allocates.
        unsafe {
            let mut info: ffi::lua_Debug = std::mem::zeroed();
            if ffi::lua_getstack(self.state.as_ptr(), self.level as c_int, &mut info) != 0 {
                ffi::lua_getinfo(self.state.as_ptr(), c"n".as_ptr(), &mut info);
            }
            let name = (!info.name.is_null()).then(|| CStr::from_ptr(info.name).to_string_lossy());
            name.filter(|name| name != "?").map(Into::into)
        }
    }
}

/// Where the slots of a state are.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    /// What a call's `function` counts from.
    origin: usize,
    start: usize,
    has_moved: bool,
}

impl Slots {
    /// The slots of a state. `None` if they are being moved, and `moved` does not tell where to.
    ///
    /// # Safety
    /// `state` must be a live state.
    #[inline(always)]
    pub(super) unsafe fn of(
        state: *mut ffi::lua_State,
        moved: Option<(usize, usize)>,
    ) -> Option<Self> {
        // SAFETY: The caller vouches for the state.
        let State { top, stack, .. } = unsafe { &*state.cast::<State>() };
        let origin = if top < stack { 0 } else { *stack };
        match moved {
            Some((old, new)) if old == *stack => Some(Self { origin, start: new, has_moved: true }),
            _ => (origin != 0).then_some(Self { origin, start: origin, has_moved: false }),
        }
    }

    /// The slot of a call's function. Lua turns the top and the calls into offsets one by one, and
    /// back again. A signal that comes in between gets an address outside the stack.
    #[inline(always)]
    pub(super) fn function_of(self, call: &CallInfo) -> *const Value {
        let offset = call.function.wrapping_sub(self.origin);
        std::ptr::with_exposed_provenance(self.start.wrapping_add(offset))
    }
}

/// The calls of a state, innermost first.
pub(crate) struct Levels {
    call: *const CallInfo,
    /// The address after the instruction that the next level runs.
    pub(super) next_instruction: *const u32,
    slots: Slots,
    next: Handle,
}

impl Levels {
    /// # Safety
    /// For as long as the result and its levels are used, `state` must stand at a call, a hook or
    /// an allocation.
    #[inline(always)]
    pub(super) unsafe fn with_slots(state: *mut ffi::lua_State, slots: Slots) -> Self {
        // SAFETY: The caller vouches for the state.
        let (call, state) =
            unsafe { ((*state.cast::<State>()).call, NonNull::new_unchecked(state)) };
        // SAFETY: The caller vouches for the state, and `call` is its innermost call.
        let next_instruction = unsafe { (*call).saved_pc };
        Self { call, next_instruction, slots, next: Handle { state, level: 0 } }
    }

    /// # Safety
    /// For as long as the result and its levels are used, `state` must stand at a call or a hook.
    pub(crate) unsafe fn of(state: *mut ffi::lua_State) -> Self {
        // SAFETY: The caller vouches for the state.
        unsafe {
            let start = (*state.cast::<State>()).stack;
            Self::with_slots(state, Slots { origin: start, start, has_moved: false })
        }
    }

    /// Takes levels for as long as they are Lua functions with a recent frame, which is all that
    /// most allocations need. Says whether more frames are wanted. Inlined, this loop runs short of
    /// registers.
    #[inline(never)]
    pub(super) fn push_recent(
        &mut self,
        recent: &RecentFrames,
        reading: &mut StackReading<'_>,
    ) -> bool {
        let (mut stamped, mut stamp) = (0, Stamp::default());
        // SAFETY: The constructors vouch for the state, and so for its calls and their functions.
        unsafe {
            while let Some(caller) = (*self.call).previous.as_ref()
                && let Some(Callee::Lua(proto, _)) =
                    callee(self.slots.function_of(&*self.call), self.next_instruction)
            {
                // A recursion has one prototype in many levels.
                if proto.address() != stamped {
                    (stamped, stamp) = (proto.address(), proto.stamp());
                }
                let Some(frame) = recent.get_by_stamp((proto, stamp), self.next_instruction.addr())
                else {
                    break;
                };
                if !reading.push(frame.with_tier(0)) {
                    return false;
                }
                (self.call, self.next_instruction) = (caller, caller.saved_pc);
                self.next.level += 1;
            }
        }
        true
    }
}

/// # Safety
/// The value must be whole, and alive for as long as the result is used.
#[inline(always)]
pub(super) unsafe fn callee(value: *const Value, next_instruction: *const u32) -> Option<Callee> {
    // SAFETY: The caller vouches for the value, which is read as what its tag says.
    unsafe {
        let pointer = (*value).payload.pointer;
        let code = || (*pointer.cast::<Closure>()).code;
        Some(match (*value).tag {
            LUA_CLOSURE => {
                let proto = Proto::new(code().cast());
                Callee::Lua(proto, proto.instruction_before(next_instruction))
            }
            C_CLOSURE => Callee::Native(Native { address: code().addr(), id: 0 }),
            LIGHT_C_FUNCTION => {
                Callee::Native(Native { address: pointer.addr(), id: pointer.addr() })
            }
            _ => return None,
        })
    }
}

impl Iterator for Levels {
    type Item = Level;

    #[inline(always)]
    fn next(&mut self) -> Option<Level> {
        // SAFETY: The constructors vouch for the state, and so for its calls and their functions.
        unsafe {
            let call = &*self.call;
            let caller = call.previous.as_ref()?;
            let handle = (!self.slots.has_moved).then_some(self.next);
            (self.call, self.next.level) = (caller, self.next.level + 1);
            let next_instruction = std::mem::replace(&mut self.next_instruction, caller.saved_pc);
            Some(Level {
                callee: callee(self.slots.function_of(call), next_instruction)?,
                position: call.function.wrapping_sub(self.slots.origin) / size_of::<Value>(),
                call_site: caller.saved_pc.addr() | 1,
                handle,
            })
        }
    }
}

/// # Safety
/// `state` must be running, and have a value on top.
unsafe fn callee_on_top(state: *mut ffi::lua_State) -> Option<Callee> {
    // SAFETY: The caller vouches for the state.
    unsafe {
        let top = std::ptr::with_exposed_provenance::<Value>((*state.cast::<State>()).top);
        callee(top.sub(1), std::ptr::null())
    }
}

/// # Safety
/// As for [`callee_on_top`].
pub(crate) unsafe fn native_on_top(state: *mut ffi::lua_State) -> Option<Native> {
    // SAFETY: The caller's promises are passed on.
    let Callee::Native(native) = unsafe { callee_on_top(state) }? else { return None };
    Some(native)
}

/// # Safety
/// As for [`callee_on_top`], and the value must outlive the result.
pub(crate) unsafe fn proto_on_top(state: *mut ffi::lua_State) -> Option<Proto> {
    // SAFETY: The caller's promises are passed on.
    let Callee::Lua(proto, _) = unsafe { callee_on_top(state) }? else { return None };
    Some(proto)
}

/// # Safety
/// `position` must lie below the top of `state`, which must be running.
pub(super) unsafe fn slot(state: *mut ffi::lua_State, position: usize) -> *const Value {
    // SAFETY: The caller vouches for both.
    unsafe {
        std::ptr::with_exposed_provenance::<Value>((*state.cast::<State>()).stack).add(position)
    }
}

/// The nearest lower slot that holds the level's function, which has no upvalues.
///
/// # Safety
/// The level must be one of `state`, which must be running.
pub(crate) unsafe fn slot_of_same_function(
    state: *mut ffi::lua_State,
    level: &Level,
) -> Option<usize> {
    // SAFETY: The caller vouches for the level, and so for the slots below it.
    let function_in = |position| unsafe {
        let value = slot(state, position);
        ((*value).tag == LIGHT_C_FUNCTION).then(|| (*value).payload.pointer)
    };
    let function = function_in(level.position)?;
    (0..level.position).rfind(|&position| function_in(position) == Some(function))
}
