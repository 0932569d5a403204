//! The `stackspy-lua` command: runs a script as `lua` does, and then reports.
#![deny(clippy::print_stderr, reason = "it panics when stderr is closed")]

mod arguments;
mod last_report;
#[cfg(not(feature = "luajit"))]
mod like_lua54;
mod reports;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;

use clap::Parser;
use mlua::{Function, Lua, MultiValue, Table, Value};
use stackspy::RepetitionRecorder;
use stackspy::probe::Engine;
use stackspy_process::end::PostponedSignals;

use crate::arguments::Arguments;
use crate::reports::Instruments;

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

/// Loads the script, and sets `arg` and the search path. Returns it with its arguments.
fn load(lua: &Lua, command: &[OsString]) -> mlua::Result<(Function, MultiValue)> {
    let script = Path::new(&command[0]);
    let text = std::fs::read(script).map_err(|cause| {
        mlua::Error::runtime(format!("cannot open {}: {cause}", script.display()))
    })?;
    let mut text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
    if text.starts_with(b"#") {
        // The line's end stays, so that lines keep their numbers.
        text = &text[text.iter().position(|&byte| byte == b'\n').unwrap_or(text.len())..];
    }
    let arg = lua.create_table()?;
    arg.raw_set(-1, "stackspy-lua")?;
    (0..)
        .zip(command)
        .try_for_each(|(at, word)| arg.raw_set(at, lua.create_string(word.as_encoded_bytes())?))?;
    lua.globals().raw_set("arg", &arg)?;

    let package: Table = lua.globals().get("package")?;
    let beside =
        ["?.lua", "?/init.lua"].map(|pattern| script.with_file_name(pattern).display().to_string());
    package.set("path", format!("{};{}", beside.join(";"), package.get::<String>("path")?))?;
    let chunk = lua.load(text).set_name(format!("@{}", script.display())).into_function()?;
    Ok((chunk, arg.sequence_values().collect::<mlua::Result<_>>()?))
}

/// Makes `os.exit` report first.
fn intercept_exit(lua: &Lua, report: impl Fn() -> bool + 'static) -> mlua::Result<()> {
    let os: Table = lua.globals().get("os")?;
    let exit: Function = os.get("exit")?;
    let replacement = lua.create_function(move |_, (status, _close): (Value, Value)| {
        let has_reported = report();
        let is_success =
            matches!(status, Value::Nil | Value::Boolean(true)) || status.as_i64() == Some(0);
        exit.call::<()>(if is_success && !has_reported { Value::Boolean(false) } else { status })
    })?;
    os.set("exit", replacement)
}

fn complain(error: &mlua::Error) {
    _ = match error {
        mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
            writeln!(io::stderr(), "stackspy-lua: {message}")
        }
        other => writeln!(io::stderr(), "stackspy-lua: {other}"),
    };
}

fn run(arguments: &Arguments) -> mlua::Result<bool> {
    // SAFETY: The script gets what the `lua` command gives it: the debug library and C modules.
    let lua = unsafe { Lua::unsafe_new() };
    #[cfg(not(feature = "luajit"))]
    like_lua54::set_up(&lua)?;
    let (chunk, values) = load(&lua, &arguments.command)?;
    let instruments = Arc::new(Instruments::new(arguments));
    let record =
        |count| RepetitionRecorder::new(&instruments.name, Engine::global(), count as usize);
    let recorder = arguments.repeat.map(record).map(Rc::new);
    let report = {
        let (instruments, recorder) = (instruments.clone(), recorder.clone());
        move || {
            let _postponed = PostponedSignals::new();
            instruments.report(recorder.as_deref())
        }
    };
    intercept_exit(&lua, report.clone())?;
    let _attached = stackspy_lua::Attached::builder()
        .stacks(instruments.wants_stacks())
        .attach(&lua)
        .map_err(mlua::Error::external)?;
    last_report::report_on_signals(instruments.clone(), recorder.clone());
    instruments.start().map_err(mlua::Error::runtime)?;
    let run_once = || chunk.call::<()>(&values);
    let outcome = (0..arguments.repeat.unwrap_or(1)).try_for_each(|_| match &recorder {
        Some(recorder) => {
            // The repetition that is under way ends before the report.
            let _postponed = PostponedSignals::new();
            recorder.record(run_once)
        }
        None => run_once(),
    });
    Ok(outcome.inspect_err(complain).is_ok() & report())
}

fn main() -> ExitCode {
    match run(&Arguments::parse()).inspect_err(complain) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
