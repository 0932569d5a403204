//! Finds the functions of Lua's standard libraries, whatever a script calls them.

use std::ffi::{CStr, c_int};

use hashbrown::HashMap;
use mlua::ffi;

use crate::backend;

/// The globals come first, since a script may have put the others' functions there.
const MODULES: [&str; 12] = [
    "_G",
    "bit",
    "coroutine",
    "debug",
    "ffi",
    "io",
    "jit",
    "math",
    "os",
    "string",
    "table",
    "utf8",
];

/// What a call of the function means for counting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FunctionRole {
    /// The function's second argument is a metatable, which may have a finalizer.
    SetsMetatable,
    /// The function's second argument is a finalizer.
    SetsFinalizer,
    SetsHook,
    Other,
}

pub(crate) struct LibraryFunction {
    module: usize,
    pub(crate) name: String,
    pub(crate) role: FunctionRole,
}

/// The functions of the standard libraries, by [`Native::id`](crate::level::Native::id).
pub(crate) type Library = HashMap<usize, LibraryFunction>;

/// Calls `visit` with each key that is a string, while its value is on top.
///
/// # Safety
/// The top of `state` must have two free slots above it, and `visit` must leave it as it is.
unsafe fn each_field(state: *mut ffi::lua_State, mut visit: impl FnMut(&str)) {
    const KEY: c_int = -2;
    // SAFETY: The caller vouches for the stack. None of these calls allocates or raises an error.
    unsafe {
        if ffi::lua_type(state, -1) != ffi::LUA_TTABLE {
            return;
        }
        ffi::lua_pushnil(state);
        while ffi::lua_next(state, KEY) != 0 {
            if ffi::lua_type(state, KEY) == ffi::LUA_TSTRING {
                visit(&CStr::from_ptr(ffi::lua_tostring(state, KEY)).to_string_lossy());
            }
            ffi::lua_pop(state, 1);
        }
    }
}

/// The functions of the libraries that are loaded now.
///
/// # Safety
/// `state` must be running a hook or a C function, with eight free slots.
pub(crate) unsafe fn scan(state: *mut ffi::lua_State) -> Library {
    let mut library = Library::new();
    let mut add = |module: usize, name: &str, id: usize| {
        let role = match (MODULES[module], name) {
            (_, "setmetatable") | ("ffi", "metatype") => FunctionRole::SetsMetatable,
            ("ffi", "gc") => FunctionRole::SetsFinalizer,
            ("debug", "sethook") => FunctionRole::SetsHook,
            _ => FunctionRole::Other,
        };
        // Of two names in one module, the shorter is likely an alias.
        if library.get(&id).is_none_or(|old| (old.module, old.name.len()) < (module, name.len())) {
            library.insert(id, LibraryFunction { module, name: name.to_owned(), role });
        }
    };
    // SAFETY: The caller vouches for the stack, which is restored.
    unsafe {
        ffi::lua_pushvalue(state, ffi::LUA_REGISTRYINDEX);
        each_field(state, |key| {
            if key != "_LOADED" {
                return;
            }
            each_field(state, |module| {
                let Some(module) = MODULES.iter().position(|known| *known == module) else {
                    return;
                };
                each_field(state, |name| match backend::native_on_top(state) {
                    Some(native) if native.id != 0 => add(module, name, native.id),
                    _ => {}
                });
            });
        });
        ffi::lua_pop(state, 1);
    }
    library
}
