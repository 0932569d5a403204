//! A guest that is compiled from Rust. `TEST_WASM_RUSTC` names a compiler that has the target.

use std::path::Path;
use std::process::Command;

use guests::Guest;
use stackspy::StackTraceEntry;
use stackspy_wasmtime::{AttachError, Attached};
use wasmtime::component::{Component, Linker};
use wasmtime::{Module, Store, Strategy};

use crate::support::{assert_has, run};
use crate::{allocate, frames_of_allocation, names};

const SOURCE: &str = include_str!("../guests/from_rust.rs");

fn from_rust(debug_info: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let wasm = folder.path().join("guest.wasm");
    let mut rustc = Command::new(std::env::var_os("TEST_WASM_RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--target=wasm32-unknown-unknown", "--crate-type=cdylib", "-O"]);
    rustc.args([debug_info, "-o"]).arg(&wasm);
    run(rustc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("guests/from_rust.rs"))).succeeded();
    std::fs::read(wasm).unwrap()
}

#[track_caller]
fn assert_lines(frames: &[StackTraceEntry]) {
    let guests: Vec<_> = frames.iter().filter(|frame| frame.is_guest()).collect();
    let expected = [("from_rust::inlined", true), ("from_rust::mangled", false), ("run", false)];
    assert_eq!(guests.len(), expected.len(), "{}", names(frames));
    for (frame, (name, is_inlined)) in guests.into_iter().zip(expected) {
        let comment = format!("// In {}.", name.rsplit("::").next().unwrap());
        let line = 1 + SOURCE.lines().position(|line| line.ends_with(&comment)).unwrap();
        assert_eq!((frame.name(), frame.is_inlined()), (name, is_inlined));
        assert_has(&frame.to_string(), &format!("guests/from_rust.rs:{line})"));
    }
}

#[test]
fn dwarf_gives_lines_and_inlined_functions_without_those_of_the_library() {
    let wasm = from_rust("-Cdebuginfo=2");
    for strategy in [Strategy::Cranelift, Strategy::Winch] {
        let module = Module::new(&guests::engine(strategy), &wasm).unwrap();
        let _attached = Attached::builder().wasm(&wasm).attach(&module).unwrap();
        let mut guest = Guest::<()>::new(&module, |_, _| allocate());
        assert_lines(&frames_of_allocation(|| guest.call("run", 1)));
    }
}

#[test]
fn without_dwarf_the_name_section_is_demangled() {
    let wasm = from_rust("-Cstrip=debuginfo");
    let module = Module::new(&guests::engine(Strategy::Cranelift), &wasm).unwrap();
    let _attached = Attached::builder().name("plugin").wasm(&wasm).attach(&module).unwrap();
    let mut guest = Guest::<()>::new(&module, |_, _| allocate());
    let frames = frames_of_allocation(|| guest.call("run", 1));
    let first = frames.iter().find(|frame| frame.is_guest()).unwrap();
    assert_eq!(first.to_string(), "from_rust::mangled (plugin)");
}

#[test]
fn a_component_has_the_lines_of_its_modules() {
    const PLACEHOLDER: &[u8] = b"\x01\x08\0asm\x01\0\0\0";
    let text = r#"(component
            (import "call" (func $call (param "argument" u32)))
            (core module (func))
            (core module)
            (core func $lowered (canon lower (func $call)))
            (core instance $host (export "call" (func $lowered)))
            (core instance $guest (instantiate 1 (with "host" (instance $host))))
            (func (export "run") (param "argument" u32) (canon lift (core func $guest "run"))))"#;
    // The text format cannot hold a binary module, so that replaces the section of the empty one.
    let (mut wasm, guest) = (wat::parse_str(text).unwrap(), from_rust("-Cdebuginfo=2"));
    let at = wasm.windows(PLACEHOLDER.len()).position(|bytes| bytes == PLACEHOLDER).unwrap();
    let size = [0, 7, 14, 21].map(|shift| (guest.len() >> shift) as u8 | 0x80);
    wasm.splice(at + 1..at + PLACEHOLDER.len(), size.into_iter().chain([0]).chain(guest));
    let engine = guests::engine(Strategy::Cranelift);
    let component = Component::new(&engine, &wasm).unwrap();
    let _attached = Attached::builder().wasm(&wasm).attach(&component).unwrap();
    let (mut store, mut linker) = (Store::new(&engine, ()), Linker::new(&engine));
    let call = |_: wasmtime::StoreContextMut<()>, _: (u32,)| {
        allocate();
        Ok(())
    };
    linker.root().func_wrap("call", call).unwrap();
    let instance = linker.instantiate(&mut store, &component).unwrap();
    let run = instance.get_typed_func::<(u32,), ()>(&mut store, "run").unwrap();
    assert_lines(&frames_of_allocation(|| run.call(&mut store, (1,)).unwrap()));
}

#[test]
fn other_or_damaged_bytes_are_refused() {
    let wasm = from_rust("-Cdebuginfo=2");
    let module = Module::new(&guests::engine(Strategy::Cranelift), guests::SPLIT).unwrap();
    let attach = |wasm| Attached::builder().wasm(wasm).attach(&module);
    assert!(matches!(attach(&wasm), Err(AttachError::OtherWasm)));
    assert!(matches!(attach(&wasm[..wasm.len() / 2]), Err(AttachError::Damaged(_))));
    assert!(attach(guests::SPLIT.as_bytes()).is_ok());
}
