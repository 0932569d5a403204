//! The guests that the tests and the benchmark share.
#![allow(missing_docs, reason = "only they use it")]

use std::hint::black_box;

use wasmtime::{Caller, Config, Engine, Func, Instance, Module, Store, Strategy, TypedFunc};

pub const SPLIT: &str = include_str!("split.wat");

pub fn engine(strategy: Strategy) -> Engine {
    let mut config = Config::new();
    config.strategy(strategy).with_host_stack(stackspy_wasmtime::fiber_stacks());
    Engine::new(&config).unwrap()
}

/// The loop of `heavy` and `light`.
#[inline(never)]
pub fn in_host(steps: u32) {
    let mut state = u64::from(black_box(steps));
    for _ in 0..steps {
        state = state.wrapping_mul(state);
        state = state.wrapping_mul(state);
    }
    black_box(state);
}

/// An instance whose one import is `host`.
pub struct Guest<T: 'static = ()> {
    pub store: Store<T>,
    pub instance: Instance,
}

impl<T: Default> Guest<T> {
    pub fn new(module: &Module, host: impl Fn(Caller<T>, u32) + Send + Sync + 'static) -> Self {
        let mut store = Store::new(module.engine(), T::default());
        let host = Func::wrap(&mut store, host);
        let instance = Instance::new(&mut store, module, &[host.into()]).unwrap();
        Self { store, instance }
    }

    pub fn function(&mut self, name: &str) -> TypedFunc<u32, ()> {
        self.instance.get_typed_func(&mut self.store, name).unwrap()
    }

    #[inline(never)]
    pub fn call(&mut self, name: &str, argument: u32) {
        black_box(self.function(name).call(&mut self.store, argument)).unwrap();
    }
}
