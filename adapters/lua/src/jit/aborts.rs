//! Says why the compiler has given up a trace. LuaJIT tells only a number.

use std::ffi::{CStr, c_int};

use mlua::ffi;

/// The reasons by their number in LuaJIT 2.1.
const REASONS: [&str; 35] = [
    "an error or a hook came during recording",
    "the trace is too short",
    "the trace is too long",
    "the calls in the trace nest too deeply",
    "the trace has too many exits",
    "the code has failed to compile too often",
    "the recording has to start again",
    "a bytecode cannot be compiled",
    "the loop ended during recording",
    "the loop has another inside it",
    "a loop was unrolled too often",
    "an argument has the wrong type",
    "the compiler is off for the function",
    "calls were unrolled too often",
    "recording starts again for the returns of a recursion",
    "this use of a built-in cannot be compiled",
    "a return to an outer frame cannot be compiled",
    "a table is stored to with nil or NaN for a key",
    "a metamethod is missing",
    "`__index` leads in a circle",
    "a table is both sparse and dense",
    "a C symbol has not been looked up yet",
    "a conversion of C types cannot be compiled",
    "the type of a C function cannot be compiled",
    "a guard could never hold",
    "the loop carries too many values",
    "the types in the loop keep changing",
    "there is no memory for machine code",
    "the machine code is too long",
    "the area for machine code is full",
    "too many values need the stack",
    "the allocation of registers failed",
    "an instruction cannot be assembled",
    "the loop's values cannot be moved into place",
    "registers cannot be merged",
];

/// The reason in words. The argument is the number of a reason, or an error's message.
///
/// # Safety
/// `state` must be running a C function that has this argument.
pub(super) unsafe fn reason(state: *mut ffi::lua_State, argument: c_int) -> String {
    // SAFETY: The caller vouches for the argument, which is read as what it is.
    let number = unsafe {
        if ffi::lua_type(state, argument) == ffi::LUA_TSTRING {
            return CStr::from_ptr(ffi::lua_tostring(state, argument))
                .to_string_lossy()
                .into_owned();
        }
        ffi::lua_tointeger(state, argument)
    };
    let known = usize::try_from(number).ok().and_then(|index| REASONS.get(index));
    known.map_or_else(|| format!("trace error {number}"), |&reason| reason.to_owned())
}
