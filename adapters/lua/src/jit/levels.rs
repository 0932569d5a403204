//! Reads the calls of one LuaJIT state. Runs in the signal handler and the allocator.
//!
//! Below each call's base lie its function and its *link*: the caller's next instruction, or else a
//! kind in three bits and the distance to the caller.

use std::ffi::{CStr, c_int};
use std::ptr::{NonNull, with_exposed_provenance};

use mlua::ffi;

use super::layout::{FUNCTION_TAG, Function, NATIVE_FRAME, POINTER_MASK, State};
use super::proto::Proto;
use crate::level::{Callee, Level, Native};

const SLOT: usize = size_of::<u64>();
const CONTINUATION: usize = 2;
const VARARG: usize = 3;

fn is_from_lua(link: usize) -> bool {
    link & 3 == 0
}

/// Lets LuaJIT itself be asked about a level that Lua code has called.
#[derive(Clone, Copy)]
pub(crate) struct Handle {
    state: NonNull<State>,
    /// The slot of the call's link, which is below 2^16. The field is a whole word, since a
    /// narrower one stalls each copy.
    link_slot: usize,
}

impl Handle {
    /// The name under which the caller called the function.
    pub(crate) fn called_as(self) -> Option<String> {
        // SAFETY: `Levels` vouches for the level, and the call neither changes the state nor
        // allocates. `lua_getstack` would start from a base that compiled code does not keep, so
        // the private field after the short source is set as it would set it.
        unsafe {
            let mut info: ffi::lua_Debug = std::mem::zeroed();
            let private = std::mem::offset_of!(ffi::lua_Debug, short_src) + info.short_src.len();
            (&raw mut info).byte_add(private).cast::<c_int>().write(self.link_slot as c_int);
            ffi::lua_getinfo(self.state.as_ptr().cast(), c"n".as_ptr(), &mut info);
            let name = (!info.name.is_null()).then(|| CStr::from_ptr(info.name).to_string_lossy());
            name.filter(|name| name != "?").map(Into::into)
        }
    }
}

/// The calls of a state, innermost first.
pub(crate) struct Levels {
    state: *mut State,
    stack: usize,
    /// The base of the next level.
    pub(super) base: usize,
    /// The address after the instruction that the next level runs; 0 if unknown.
    next_instruction: usize,
    has_moved: bool,
}

/// # Safety
/// The address must be that of a slot.
#[inline(always)]
unsafe fn word(address: usize) -> usize {
    // SAFETY: The caller vouches for it.
    unsafe { *with_exposed_provenance(address) }
}

/// # Safety
/// The function must stay alive for as long as the result is used.
#[inline(always)]
pub(super) unsafe fn callee(function: *const Function, next_instruction: usize) -> Callee {
    // SAFETY: The caller vouches for the function, which is read as what its id says.
    unsafe {
        match (*function).id {
            0 => match Proto::new((*function).code.sub(1)) {
                Some(proto) => Callee::Lua(proto, proto.instruction_before(next_instruction)),
                None => Callee::Native(Native { address: 0, id: (*function).code.addr() }),
            },
            1 => Callee::Native(Native { address: (*function).c_function, id: 0 }),
            id => Callee::Native(Native { address: 0, id: id.into() }),
        }
    }
}

impl Levels {
    /// # Safety
    /// For as long as the result and its levels are used, `state` must stand at a call or a hook.
    pub(crate) unsafe fn of(state: *mut ffi::lua_State) -> Self {
        // SAFETY: The caller's promises are passed on.
        unsafe { Self::interpreted(state.cast(), None) }
    }

    /// # Safety
    /// For as long as the result and its levels are used, `state` must stand at a call, at a hook,
    /// or at an allocation outside compiled code that has moved this block.
    #[inline(always)]
    pub(super) unsafe fn interpreted(state: *mut State, moved: Option<(usize, usize)>) -> Self {
        // SAFETY: The caller vouches for the state, whose native frame is under way if it has one.
        unsafe {
            let State { base, stack, native_frame, .. } = *state;
            let next_instruction = match native_frame & !3 {
                0 => 0,
                frame => word(frame + NATIVE_FRAME.0),
            };
            let new = moved.filter(|&(old, _)| old == stack).map(|(_, new)| new);
            let (has_moved, start) = (new.is_some(), new.unwrap_or(stack));
            Self { state, stack: start, base: start + (base - stack), next_instruction, has_moved }
        }
    }

    /// Starts at any base of the state, with the instruction after the one that runs there.
    ///
    /// # Safety
    /// For as long as the result and its levels are used, the frames from there down must stay as
    /// they are.
    #[inline(always)]
    pub(super) unsafe fn from(state: *mut State, base: usize, next_instruction: usize) -> Self {
        // SAFETY: The caller vouches for the state.
        Self { state, stack: unsafe { (*state).stack }, base, next_instruction, has_moved: false }
    }

    /// The address of the next level's function.
    #[inline(always)]
    pub(super) fn next_function(&self) -> usize {
        // SAFETY: The constructors vouch for the base, and even the lowest has two slots below it.
        unsafe { word(self.base - 2 * SLOT) & POINTER_MASK as usize }
    }

    /// Moves to the caller, without a look at the function. Returns the base and the link that the
    /// call began with.
    #[inline(always)]
    pub(super) fn leave(&mut self) -> Option<(usize, usize)> {
        if self.base <= self.stack + 2 * SLOT {
            return None;
        }
        // SAFETY: The constructors vouch for the frames. A link from Lua follows a call, whose
        // second byte is the slot of the function.
        unsafe {
            let (mut base, mut link) = (self.base, word(self.base - SLOT));
            if link & 7 == VARARG {
                base -= link & !7;
                link = word(base - SLOT);
            }
            (self.base, self.next_instruction) = if is_from_lua(link) {
                let call = *with_exposed_provenance::<u32>(link - size_of::<u32>());
                (base - (2 + (call >> 8 & 0xff) as usize) * SLOT, link)
            } else if link & 7 == CONTINUATION {
                (base - (link & !7), word(base - 3 * SLOT))
            } else {
                (base - (link & !7), 0)
            };
            Some((base, link))
        }
    }
}

impl Iterator for Levels {
    type Item = Level;

    #[inline(always)]
    fn next(&mut self) -> Option<Level> {
        loop {
            let (function, next_instruction) = (self.next_function(), self.next_instruction);
            let (base, link) = self.leave()?;
            // An error leaves the state itself in such a place.
            if function == self.state.addr() {
                continue;
            }
            // SAFETY: The constructors vouch for the frames, and so for their functions.
            let callee = unsafe { callee(with_exposed_provenance(function), next_instruction) };
            let position = (base - self.stack) / SLOT - 2;
            let link_slot = position + 1;
            let can_ask = link_slot < 1 << 16 && is_from_lua(link) && !self.has_moved;
            let state = NonNull::new(self.state).filter(|_| can_ask);
            let handle = state.map(|state| Handle { state, link_slot });
            return Some(Level { callee, position, call_site: link | 1, handle });
        }
    }
}

/// The function in a slot, if it holds one.
///
/// # Safety
/// The address must be that of a slot with a value, which outlives the result.
pub(super) unsafe fn callee_in(slot: usize) -> Option<Callee> {
    // SAFETY: The caller vouches for the slot.
    unsafe {
        let value = word(slot) as u64;
        let function = with_exposed_provenance((value & POINTER_MASK) as usize);
        (value >> 47 == FUNCTION_TAG).then(|| callee(function, 0))
    }
}

/// # Safety
/// `state` must be running, and have a value on top.
pub(crate) unsafe fn native_on_top(state: *mut ffi::lua_State) -> Option<Native> {
    // SAFETY: The caller vouches for the slot.
    let Callee::Native(native) = unsafe { callee_in((*state.cast::<State>()).top - SLOT) }? else {
        return None;
    };
    Some(native)
}

/// # Safety
/// As for [`native_on_top`], and the value must outlive the result.
pub(crate) unsafe fn proto_on_top(state: *mut ffi::lua_State) -> Option<Proto> {
    // SAFETY: The caller vouches for the slot.
    let Callee::Lua(proto, _) = unsafe { callee_in((*state.cast::<State>()).top - SLOT) }? else {
        return None;
    };
    Some(proto)
}

/// The nearest lower slot that holds the level's function.
///
/// # Safety
/// The level must be one of `state`, which must be running.
pub(crate) unsafe fn slot_of_same_function(
    state: *mut ffi::lua_State,
    level: &Level,
) -> Option<usize> {
    // SAFETY: The caller vouches for the level, and so for the slots below it.
    let value_in = |position| unsafe { word((*state.cast::<State>()).stack + position * SLOT) };
    (0..level.position).rfind(|&position| value_in(position) == value_in(level.position))
}
