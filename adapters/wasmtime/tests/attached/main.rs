//! Every instrument on real modules.

#[path = "../../../../tests/support/by_label.rs"]
pub mod by_label;
#[path = "../../../../tests/support/mod.rs"]
pub mod support;

mod attaching;
mod fibers;
mod lines;
mod stacks;

use std::time::Duration;

use stackspy::{AllocSpy, Limit, StackTraceEntry};
use stackspy_wasmtime::{Attached, attach};
use wasmtime::{Module, Strategy};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

const MS: Duration = Duration::from_millis(1);

fn split(strategy: Strategy) -> (Module, Attached) {
    let module = Module::new(&guests::engine(strategy), guests::SPLIT).unwrap();
    let attached = attach(&module).unwrap();
    (module, attached)
}

#[inline(never)]
fn allocate() {
    std::hint::black_box(Vec::<u8>::with_capacity(1 << 24));
}

/// The frames of the calls of `allocate`.
fn frames_of_allocation(work: impl FnOnce()) -> Vec<StackTraceEntry> {
    let spy = AllocSpy::builder().context_size(Limit::All).start().unwrap();
    work();
    spy.close().unwrap().contexts()[0].frames().to_vec()
}

/// Guest names as they are, and the last segment of native ones in brackets, without closures.
fn names(frames: &[StackTraceEntry]) -> String {
    let name = |frame: &StackTraceEntry| match frame.is_native() {
        true => format!("<{}>", frame.name().rsplit("::").next().unwrap()),
        false => frame.name().to_owned(),
    };
    let names = frames.iter().map(name).filter(|name| !name.starts_with("<{"));
    names.collect::<Vec<_>>().join(" ")
}
