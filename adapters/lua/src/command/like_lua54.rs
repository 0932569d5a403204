//! What the `lua` command of 5.4 sets up, and mlua does not.

use std::cell::Cell;
use std::io::{self, Write};

use mlua::{Lua, ffi};

pub fn set_up(lua: &Lua) -> mlua::Result<()> {
    let (is_on, is_continued) = (Cell::new(false), Cell::new(false));
    lua.set_warning_function(move |_, text, continues| {
        let is_first = !is_continued.replace(continues);
        match text {
            "@on" | "@off" if is_first && !continues => is_on.set(text == "@on"),
            _ if !is_on.get() || (is_first && !continues && text.starts_with('@')) => {}
            _ => {
                let start = if is_first { "Lua warning: " } else { "" };
                _ = write!(io::stderr(), "{start}{text}{}", if continues { "" } else { "\n" });
            }
        }
        Ok(())
    });
    // SAFETY: The call keeps the collector's parameters, and leaves the stack alone.
    unsafe { lua.exec_raw((), |state| _ = ffi::lua_gc(state, ffi::LUA_GCGEN, 0, 0)) }
}
