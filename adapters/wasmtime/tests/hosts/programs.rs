//! Programs in which wasmtime handles signals of its own. The argument names one.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use guests::Guest;
use wasmtime::{Engine, Func, Instance, Module, Store, Strategy, Trap};

#[global_allocator]
static ALLOC: stackspy::Allocator = stackspy::Allocator::system();

const TRAPS: &str = r#"(module
  (import "host" "call" (func $host (param i32)))
  (memory 1)
  (func (export "unreachable") (param i32) (call $host (local.get 0)) unreachable)
  (func (export "divide") (param i32) (call $host (i32.div_u (i32.const 1) (local.get 0))))
  (func (export "load") (param i32) (call $host (i32.load offset=70000 (local.get 0))))
  (func $recurse (export "recurse") (param i32) (call $recurse (local.get 0)) (call $host (i32.const 0))))"#;
const EXPORTS: [&str; 4] = ["unreachable", "divide", "load", "recurse"];
const ROUNDS: usize = 16;

type Counts = BTreeMap<String, usize>;

fn count(traps: &mut Counts, result: wasmtime::Result<()>) {
    *traps.entry(format!("{:?}", result.unwrap_err().downcast_ref::<Trap>())).or_default() += 1;
}

/// On a thread for each compiler, loads a module, attaches it, uses it and drops it, again and
/// again.
fn with_ever_new_modules(use_it: fn(&Module, &mut Counts)) {
    let rounds = move |engine: Engine| {
        let (image, mut traps) =
            (engine.precompile_module(TRAPS.as_bytes()).unwrap(), Counts::new());
        for round in 0..ROUNDS {
            // SAFETY: This engine has just made the image.
            let module = unsafe { Module::deserialize(&engine, &image) }.unwrap();
            // Some modules stay unattached, and run where attached code has just been.
            let _attached = (round % 4 != 3).then(|| stackspy_wasmtime::attach(&module).unwrap());
            use_it(&module, &mut traps);
        }
        traps
    };
    let threads = [Strategy::Cranelift, Strategy::Winch]
        .map(|strategy| std::thread::spawn(move || rounds(guests::engine(strategy))));
    for thread in threads {
        println!("{:?}", thread.join().unwrap());
    }
    computes_afterwards();
}

#[inline(never)]
fn computes_afterwards() {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(300) {
        guests::in_host(10_000);
    }
}

fn traps_while_modules_come_and_go() {
    with_ever_new_modules(|module, traps| {
        let mut guest = Guest::<()>::new(module, |_, _| drop(black_box(vec![0u8; 100])));
        for name in EXPORTS {
            count(traps, guest.function(name).call(&mut guest.store, 0));
        }
    });
}

fn traps_on_fibers_that_it_drops() {
    with_ever_new_modules(|module, traps| {
        let mut store = Store::new(module.engine(), ());
        let host =
            Func::wrap_async(&mut store, |_, _: (u32,)| Box::new(std::future::pending::<()>()));
        let mut context = Context::from_waker(Waker::noop());
        let imports = [host.into()];
        let instance =
            Box::pin(Instance::new_async(&mut store, module, &imports)).as_mut().poll(&mut context);
        let std::task::Poll::Ready(Ok(instance)) = instance else {
            panic!("it has no start function")
        };
        // The first call waits in the host, and is dropped there.
        for name in EXPORTS {
            let function = instance.get_typed_func::<u32, ()>(&mut store, name).unwrap();
            let _ = Box::pin(function.call_async(&mut store, 0))
                .as_mut()
                .poll(&mut context)
                .map(|result| count(traps, result));
        }
    });
}

fn crashes_in_a_host_function() {
    let module = Module::new(&guests::engine(Strategy::Cranelift), guests::SPLIT).unwrap();
    let _attached = stackspy_wasmtime::attach(&module).unwrap();
    // SAFETY: Not sound: the crash is what this program is for.
    let crash = || unsafe { std::ptr::dangling_mut::<u8>().write_volatile(0) };
    Guest::<()>::new(&module, move |_, _| crash()).call("split", 1_000_000);
}

pub(crate) fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("traps_while_modules_come_and_go") => traps_while_modules_come_and_go(),
        Some("traps_on_fibers_that_it_drops") => traps_on_fibers_that_it_drops(),
        Some("crashes_in_a_host_function") => crashes_in_a_host_function(),
        _ => panic!("the argument must name a program"),
    }
}
