//! Every instrument on a real VM. It runs on whichever back end the features choose.

#[path = "../../../tests/support/mod.rs"]
pub mod support;

mod counts;
mod host;
mod stacks;

use mlua::{Function, Lua};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

const IS_JIT: bool = cfg!(feature = "luajit");

/// Runs `test` on an attached VM.
fn attached(test: impl FnOnce(&Lua)) {
    support::alone(|| {
        let lua = Lua::new();
        let _attached = stackspy_lua::attach(&lua).unwrap();
        test(&lua);
    });
}

/// Lua names such a chunk after its text, so functions are named by their definitions.
fn load(lua: &Lua, text: &str) -> Function {
    lua.load(text).set_name(text).into_function().unwrap()
}
