//! Guards, refusals and compilation events.

use guests::Guest;
use stackspy::probe::{CompilationStage, Engine};
use stackspy::{RepetitionRecorder, measure};
use stackspy_wasmtime::{WINCH_TIER, attach, report_compilation};
use wasmtime::{Module, Strategy};

use crate::support::{assert_has, assert_lacks};
use crate::{allocate, frames_of_allocation, names, split};

#[test]
fn the_last_of_two_guards_detaches_and_neither_is_recorded() {
    let (module, first) = split(Strategy::Cranelift);
    let mut guest = Guest::<()>::new(&module, |_, _| allocate());
    let mut frames = || names(&frames_of_allocation(|| guest.call("outer", 0)));
    assert_eq!(measure(|| drop(attach(&module).unwrap())).1.allocations(), 0);
    assert_has(&frames(), "middle outer");
    drop(first);
    assert_lacks(&frames(), "middle");
}

#[test]
fn a_function_without_a_name_has_its_number() {
    let text = r#"(module (import "host" "call" (func (param i32)))
        (func (export "run") (param i32) (call 0 (local.get 0))))"#;
    let module = Module::new(&guests::engine(Strategy::Cranelift), text).unwrap();
    let _attached = attach(&module).unwrap();
    let mut guest = Guest::<()>::new(&module, |_, _| allocate());
    assert_has(&names(&frames_of_allocation(|| guest.call("run", 0))), "wasm-function[1]");
}

#[test]
fn a_repetition_that_compiles_is_tagged() {
    let (events, engine) = (Engine::new(), guests::engine(Strategy::Winch));
    let compile = |text: &str| {
        report_compilation(events.compilations(), &engine, "plugin", || Module::new(&engine, text))
    };
    let recorder = RepetitionRecorder::new("load", &events, 3);
    recorder.record(|| compile(guests::SPLIT).unwrap());
    recorder.record(|| ());
    recorder.record(|| compile("(module").unwrap_err());
    let counts: Vec<_> = recorder.repetitions().iter().map(|it| it.compilations()).collect();
    assert_eq!(counts, [1, 0, 1]);
    let log = events.compilations().log();
    let last = log.events().last().unwrap();
    assert_eq!((last.stage(), last.tier()), (CompilationStage::Failed, WINCH_TIER));
}
