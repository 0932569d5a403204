//! Samples one exported function of a `.wasm` or `.wat` file, and prints where its time goes.
//!
//! `cargo run --release --example profile [FILE [FUNCTION [INTEGER...]]]`

use stackspy::{CpuSampler, View};
use wasmtime::error::Context;
use wasmtime::{Engine, Linker, Module, Store, Val, ValType, bail, ensure};

const DEFAULT: [&str; 3] =
    [concat!(env!("CARGO_MANIFEST_DIR"), "/examples/primes.wat"), "main", "3000000"];

fn parse(text: &str, kind: &ValType) -> wasmtime::Result<Val> {
    let not_a_number = || format!("`{text}` is no {kind}");
    Ok(match kind {
        ValType::I32 => Val::I32(text.parse::<i32>().with_context(not_a_number)?),
        ValType::I64 => Val::I64(text.parse::<i64>().with_context(not_a_number)?),
        _ => bail!("a parameter has the type {kind}, and only integers can be given"),
    })
}

fn main() -> wasmtime::Result<()> {
    let mut words: Vec<String> = std::env::args().skip(1).collect();
    if words.is_empty() {
        words = DEFAULT.map(str::to_owned).to_vec();
    }
    let (path, name) = (&words[0], words.get(1).map_or("main", String::as_str));
    let file = std::path::Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    let wasm = std::fs::read(path).with_context(|| format!("cannot read {path}"))?;
    let engine = Engine::default();
    let module = Module::new(&engine, &wasm)?;
    let _attached =
        stackspy_wasmtime::Attached::builder().name(&file).wasm(&wasm).attach(&module)?;

    let (mut store, mut linker) = (Store::new(&engine, ()), Linker::new(&engine));
    linker.define_unknown_imports_as_traps(&module)?;
    let instance = linker.instantiate(&mut store, &module)?;
    let function = instance.get_func(&mut store, name);
    let function = function.with_context(|| format!("{path} exports no function `{name}`"))?;
    let (kind, given) = (function.ty(&store), words.get(2..).unwrap_or_default());
    let wanted = kind.params().len();
    ensure!(given.len() == wanted, "`{name}` takes {wanted} arguments, not {}", given.len());
    let arguments = given.iter().zip(kind.params()).map(|(text, kind)| parse(text, &kind));
    let arguments = arguments.collect::<wasmtime::Result<Vec<_>>>()?;
    let mut results = vec![Val::I32(0); kind.results().len()];

    let sampler = CpuSampler::builder().name(&file).all_threads(false).view(View::Guest).start()?;
    let outcome = function.call(&mut store, &arguments, &mut results);
    eprintln!("{}", sampler.close());
    outcome.map(|()| println!("{results:?}"))
}
