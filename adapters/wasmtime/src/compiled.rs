//! What modules and components have in common.

use wasmtime::{Engine, ModuleFunction};

/// A [`Module`](wasmtime::Module), or with the feature `component-model` a `Component`.
pub trait Compiled: Code {}

/// What attaching needs of compiled code. The trait is out of users' reach, so that nothing else
/// can be [`Compiled`].
pub trait Code: Clone + Send + Sync + 'static {
    fn engine(&self) -> &Engine;
    fn name(&self) -> Option<&str>;
    fn text(&self) -> &[u8];
    fn functions(&self) -> impl Iterator<Item = ModuleFunction>;
    /// Rising offsets in the text, each with the offset in the WebAssembly from there on.
    fn address_map(&self) -> Option<impl Iterator<Item = (usize, Option<u32>)>>;
}

macro_rules! compiled {
    ($type:ty, $name:expr) => {
        impl Compiled for $type {}

        impl Code for $type {
            fn engine(&self) -> &Engine {
                <$type>::engine(self)
            }

            fn name(&self) -> Option<&str> {
                $name(self)
            }

            fn text(&self) -> &[u8] {
                <$type>::text(self)
            }

            fn functions(&self) -> impl Iterator<Item = ModuleFunction> {
                <$type>::functions(self)
            }

            fn address_map(&self) -> Option<impl Iterator<Item = (usize, Option<u32>)>> {
                <$type>::address_map(self)
            }
        }
    };
}

compiled!(wasmtime::Module, wasmtime::Module::name);
#[cfg(feature = "component-model")]
compiled!(wasmtime::component::Component, |_| None);
