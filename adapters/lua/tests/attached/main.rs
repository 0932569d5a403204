//! Every instrument on a real VM. It runs on whichever back end the features choose.
#![cfg(target_os = "linux")]

#[path = "../../../../tests/support/mod.rs"]
pub mod support;

mod counts;
mod host;
mod instruments;
#[cfg(feature = "luajit")]
mod jit;
mod stacks;

use mlua::{Function, Lua};
use stackspy::StackTraceEntry;
use stackspy::probe::Engine;
use stackspy_lua::Attached;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

const IS_JIT: bool = cfg!(feature = "luajit");
/// Makes garbage whose finalizer is `release`.
const FINALIZED: &str = match IS_JIT {
    true => "require('ffi').gc(require('ffi').new('int[1]'), release)",
    false => "setmetatable({}, { __gc = release })",
};

/// Runs `test` on an attached VM.
fn attached(test: impl FnOnce(&Lua)) {
    support::alone(|| {
        let lua = whole_lua();
        let _attached = stackspy_lua::attach(&lua).unwrap();
        test(&lua);
    });
}

/// Lua names such a chunk after its text, so functions are named by their definitions.
fn load(lua: &Lua, text: &str) -> Function {
    lua.load(text).set_name(text).into_function().unwrap()
}

/// Attaches a VM without stacks to an engine of its own.
fn attach_for_counts(lua: &Lua) -> (Engine, Attached) {
    let engine = Engine::new();
    let attached = Attached::builder().engine(&engine).stacks(false).attach(lua).unwrap();
    (engine, attached)
}

/// A VM with the libraries `debug` and `ffi`.
fn whole_lua() -> Lua {
    // SAFETY: The scripts are ours.
    unsafe { Lua::unsafe_new() }
}

/// The names and lines of the guest frames, innermost first.
fn guests(frames: &[StackTraceEntry]) -> String {
    let place = |frame: &StackTraceEntry| match frame.section().map(|section| section.line()) {
        Some(line @ 1..) => format!("{}:{line}", frame.name()),
        _ => frame.name().to_owned(),
    };
    frames.iter().filter(|frame| frame.is_guest()).map(place).collect::<Vec<_>>().join(" < ")
}
