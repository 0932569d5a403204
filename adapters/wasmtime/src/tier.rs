//! Which compiler an engine uses, and the events of its compilations.

use std::fmt::Display;

use stackspy::probe::Compilations;
use wasmtime::{Engine, Strategy};

/// The tier of code from Winch.
pub const WINCH_TIER: u8 = 1;
/// The tier of code from Cranelift.
pub const CRANELIFT_TIER: u8 = 2;

/// The tier of an engine's compiler; `None` for an engine that only loads what was compiled
/// elsewhere.
pub(crate) fn of(engine: &Engine) -> Option<u8> {
    match engine.get_strategy()? {
        Strategy::Winch => Some(WINCH_TIER),
        Strategy::Cranelift => Some(CRANELIFT_TIER),
        _ => None,
    }
}

/// Runs `compile`, and reports that as one compilation of `name` in the engine's tier.
///
/// ```
/// let engine = wasmtime::Engine::default();
/// let compilations = stackspy::probe::Engine::global().compilations();
/// let compile = || wasmtime::Module::new(&engine, "(module)");
/// let module = stackspy_wasmtime::report_compilation(compilations, &engine, "empty", compile)?;
/// assert_eq!(compilations.count(), 1);
/// # wasmtime::error::Ok(())
/// ```
pub fn report_compilation<T, E: Display>(
    compilations: &Compilations,
    engine: &Engine,
    name: &str,
    compile: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let running = compilations.start(name, of(engine).unwrap_or(CRANELIFT_TIER), "loaded");
    let result = compile();
    match &result {
        Ok(_) => running.finish(),
        Err(cause) => stackspy::unrecorded(|| running.fail(&cause.to_string())),
    }
    result
}
