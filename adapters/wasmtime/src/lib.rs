//! Shows WebAssembly that wasmtime runs among the Rust frames, to every instrument of stackspy.
//!
//! ```
//! use wasmtime::{Engine, Func, Instance, Module, Store};
//!
//! #[global_allocator]
//! static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
//!
//! fn main() -> wasmtime::Result<()> {
//!     let text = r#"(module (import "host" "log" (func $log)) (func $run (export "run") call $log))"#;
//!     let module = Module::new(&Engine::default(), text)?;
//!     let _attached = stackspy_wasmtime::attach(&module)?;
//!
//!     let mut store = Store::new(module.engine(), ());
//!     let log = Func::wrap(&mut store, || drop(std::hint::black_box(vec![0u8; 1 << 20])));
//!     let instance = Instance::new(&mut store, &module, &[log.into()])?;
//!     let run = instance.get_typed_func::<(), ()>(&mut store, "run")?;
//!     let (result, report) = stackspy::measure(|| run.call(&mut store, ()));
//!     assert!(report.contexts()[0].frames().iter().any(|frame| frame.name() == "run"));
//!     result
//! }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `async` | `fiber_stacks`, for async calls; on Unix |
//! | `component-model` | attaching a component |

mod compiled;
mod debug_info;
mod error;
#[cfg(all(feature = "async", unix))]
mod fibers;
mod frames;
mod tier;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use stackspy::guest::{self, GeneratedCode};

pub use error::AttachError;

pub use compiled::Compiled;
#[cfg(all(feature = "async", unix))]
pub use fibers::fiber_stacks;
pub use tier::{CRANELIFT_TIER, WINCH_TIER, report_compilation};

/// The runtime's own functions. `wasmtime_*` would be too wide, since guests call the functions of
/// `wasmtime_wasi`.
const RUNTIME: [&str; 3] = ["wasmtime::*", "wasmtime_environ::*", "wasmtime_internal_*"];

/// Attaches a module or a component until the guard is dropped. From then on, samples and
/// allocation contexts on all threads show its functions.
pub fn attach(compiled: &impl Compiled) -> Result<Attached, AttachError> {
    Attached::builder().attach(compiled)
}

/// Keeps a module or component attached, and alive. Of several guards for one, the last to go
/// detaches it.
///
/// ```no_run
/// let wasm = std::fs::read("plugin.wasm")?;
/// let module = wasmtime::Module::new(&wasmtime::Engine::default(), &wasm)?;
/// let builder = stackspy_wasmtime::Attached::builder().name("plugin.wasm").wasm(&wasm);
/// let _attached = builder.attach(&module)?;
/// # wasmtime::error::Ok(())
/// ```
#[must_use = "the code is detached when this is dropped"]
pub struct Attached(Option<Arc<AttachedCode>>);

struct AttachedCode {
    address: usize,
    /// This field is declared before the owner, so that the registration ends before the code is
    /// freed.
    code: Mutex<GeneratedCode>,
    _owner: Box<dyn Send + Sync>,
}

/// All that is attached, by the address of the code.
static ATTACHED: Mutex<BTreeMap<usize, Weak<AttachedCode>>> = Mutex::new(BTreeMap::new());

impl Attached {
    /// A builder with every setting.
    pub fn builder<'a>() -> AttachedBuilder<'a> {
        AttachedBuilder { name: None, wasm: &[] }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        stackspy::unrecorded(|| {
            let mut attached = ATTACHED.lock().unwrap_or_else(PoisonError::into_inner);
            let last = self.0.take().and_then(Arc::into_inner);
            if let Some(last) = &last {
                attached.remove(&last.address);
            }
            // Freeing a module takes wasmtime's locks.
            drop(attached);
        });
    }
}

impl fmt::Debug for Attached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Attached")
    }
}

/// Sets how a module or component is attached.
#[derive(Clone, Copy)]
#[must_use]
pub struct AttachedBuilder<'a> {
    name: Option<&'a str>,
    wasm: &'a [u8],
}

impl<'a> AttachedBuilder<'a> {
    /// Names the source of the functions that have no lines. The default is the module's own name.
    pub fn name(self, name: &'a str) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Gives the bytes that were compiled, which wasmtime does not keep. If they have DWARF, frames
    /// get their files and lines, and inlined functions appear.
    pub fn wasm(self, wasm: &'a [u8]) -> Self {
        Self { wasm, ..self }
    }

    /// Like [`attach`], with these settings. The settings replace those of an earlier guard.
    pub fn attach(self, compiled: &impl Compiled) -> Result<Attached, AttachError> {
        if compiled.engine().is_pulley() {
            return Err(AttachError::Interpreted);
        }
        if compiled.engine().get_guest_debug() {
            return Err(AttachError::GuestDebug);
        }
        RUNTIME.into_iter().for_each(guest::declare_interpreter);
        stackspy::unrecorded(|| {
            let code = frames::describe(compiled, self.name, self.wasm)?;
            let mut attached = ATTACHED.lock().unwrap_or_else(PoisonError::into_inner);
            let (code, address) = (code.register(), compiled.text().as_ptr().addr());
            let known = attached.entry(address).or_default();
            let shared = match known.upgrade() {
                Some(shared) => {
                    *shared.code.lock().unwrap_or_else(PoisonError::into_inner) = code;
                    shared
                }
                None => Arc::new(AttachedCode {
                    address,
                    code: code.into(),
                    _owner: Box::new(compiled.clone()),
                }),
            };
            *known = Arc::downgrade(&shared);
            Ok(Attached(Some(shared)))
        })
    }
}

impl fmt::Debug for AttachedBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AttachedBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}
