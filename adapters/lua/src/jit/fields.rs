//! Checks that a LuaJIT is laid out as expected, and finds the fields that its versions move.

use std::ffi::c_int;

use mlua::ffi;

use super::layout::{Current, Global, IN_C, Recorder, State};
use super::levels::{self, proto_on_top};
use crate::hook::Hook;
use crate::level::Callee;
use crate::source::OWN_CHUNK;

/// The bytes to search for fields. The global state is followed by the compiler's, so they all lie
/// in one allocation.
const SEARCHED_BYTES: usize = 1536;

#[derive(Clone, Copy)]
pub(super) struct Fields {
    pub(super) global: *mut Global,
    pub(super) current: *const Current,
    pub(super) countdown: *mut c_int,
    /// The message handler of mlua's calls.
    pub(super) error_handler: usize,
}

/// The first place after the known fields for which `is_it` holds.
fn search<T>(global: *mut Global, is_it: impl Fn(*mut T) -> bool) -> Option<*mut T> {
    let offsets = (size_of::<Global>()..SEARCHED_BYTES).step_by(align_of::<T>());
    offsets.map(|offset| global.wrapping_byte_add(offset).cast()).find(|&place| is_it(place))
}

impl Fields {
    /// # Safety
    /// `state` must be running a C function that mlua has called, whose one argument is a chunk of
    /// ours.
    pub(super) unsafe fn find(state: *mut ffi::lua_State) -> Option<Self> {
        const MARK: c_int = 0x5ac5_b1e5;
        if cfg!(not(all(target_pointer_width = "64", target_endian = "little"))) {
            return None;
        }
        // SAFETY: The caller vouches for the state. Each pointer is followed only once all before
        // it have proved right, and the host's hook is put back.
        unsafe {
            let own = state.cast::<State>();
            if (*own).top.wrapping_sub((*own).base) != size_of::<u64>() {
                return None;
            }
            let global = (*own).global;
            // The main state lies just before the global one.
            let is_main = (*global).main.wrapping_add(1).addr().abs_diff(global.addr()) <= 16;
            if !is_main || (*global).activity != IN_C {
                return None;
            }
            proto_on_top(state).filter(|proto| proto.chunk_name() == OWN_CHUNK.as_bytes())?;
            let Callee::Native(handler) = levels::callee_in((*own).base - 3 * size_of::<u64>())?
            else {
                return None;
            };
            let hosts = Hook::of(state);
            Hook::counting(MARK).install(state);
            let countdown =
                search::<c_int>(global, |place| *place == MARK && *place.add(1) == MARK);
            hosts.install(state);
            let after_hooks =
                |place: *mut Current| countdown.is_some_and(|it| it.addr() < place.addr());
            let current =
                search::<Current>(global, |place| after_hooks(place) && (*place).state == own)?;
            Some(Self { global, current, countdown: countdown?, error_handler: handler.address })
        }
    }

    /// # Safety
    /// The event that is being handled must be the event that starts the trace of this number, in
    /// this function.
    pub(super) unsafe fn find_recorder(
        &self,
        number: u16,
        function: usize,
    ) -> Option<*const Recorder> {
        // SAFETY: The places lie in the VM's own block, and no pointer in them is followed.
        let is_it = |place: *mut Recorder| unsafe {
            (*place).trace.number == number && (*place).function.addr() == function
        };
        search(self.global, is_it).map(<*mut _>::cast_const)
    }
}
