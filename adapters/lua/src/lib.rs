//! Shows Lua 5.4 or LuaJIT to every instrument of stackspy.
//!
//! ```
//! #[global_allocator]
//! static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let lua = mlua::Lua::new();
//!     let _attached = stackspy_lua::attach(&lua)?;
//!
//!     let script = lua.load("local function fill(t) for i = 1, 99 do t[i] = {} end end fill({})");
//!     let script = script.into_function()?;
//!     let (result, report) = stackspy::measure(|| script.call::<()>(()));
//!     assert_eq!(report.sites()[0].frame().name(), "fill");
//!     Ok(result?)
//! }
//! ```

#[cfg_attr(feature = "luajit", path = "jit/mod.rs")]
#[cfg_attr(not(feature = "luajit"), path = "puc/mod.rs")]
mod backend;
mod error;
mod functions;
mod hook;
mod level;
mod library;
mod observer;
mod recent;
mod source;
mod stack;
mod try_cell;
mod vm;

use std::marker::PhantomData;
use std::rc::Rc;

use mlua::Lua;
use stackspy::probe::Engine;

use crate::vm::Vm;
pub use error::AttachError;

/// Attaches a VM to the process-wide engine until the guard is dropped. From then on, samples,
/// allocation contexts and the tracer on this thread show Lua functions.
pub fn attach(lua: &Lua) -> Result<Attached, AttachError> {
    Attached::builder().attach(lua)
}

/// Keeps a VM attached, and alive. Dropping it leaves the VM as it was.
///
/// ```
/// let (lua, engine) = (mlua::Lua::new(), stackspy::probe::Engine::new());
/// let _attached = stackspy_lua::Attached::builder().engine(&engine).stacks(false).attach(&lua)?;
///
/// let tracer = stackspy::CpuTracer::builder().engine(&engine).start()?;
/// lua.load("local function step() end for _ = 1, 3 do step() end").exec()?;
/// assert_eq!(tracer.close()[0].count(), 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "the VM is detached when this is dropped"]
pub struct Attached(Rc<Vm>);

impl Attached {
    /// A builder with every setting.
    pub fn builder() -> AttachedBuilder {
        AttachedBuilder { engine: None, wants_stacks: true, may_move: IsSend::<Lua>::ANSWER }
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        stackspy::unrecorded(|| self.0.detach());
    }
}

impl std::fmt::Debug for Attached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Attached")
    }
}

/// Sets how a VM is attached.
#[derive(Clone, Debug)]
#[must_use]
pub struct AttachedBuilder {
    engine: Option<Engine>,
    wants_stacks: bool,
    may_move: bool,
}

impl AttachedBuilder {
    /// Gives the probes and compilation events to this engine, and not to the process-wide one.
    pub fn engine(mut self, engine: &Engine) -> Self {
        self.engine = Some(engine.clone());
        self
    }

    /// Sets whether samples and allocations get Lua frames. Turn it off to time LuaJIT's compiler,
    /// which otherwise tells us of each instruction that it records.
    pub fn stacks(mut self, wanted: bool) -> Self {
        self.wants_stacks = wanted;
        self
    }

    /// Allows attaching although mlua has its `send` feature.
    ///
    /// # Safety
    /// While the VM is attached, it must be used on this thread only.
    pub unsafe fn stays_on_this_thread(mut self) -> Self {
        self.may_move = false;
        self
    }

    /// Like [`attach`], with these settings.
    pub fn attach(self, lua: &Lua) -> Result<Attached, AttachError> {
        if self.may_move {
            return Err(AttachError::MayMove);
        }
        let engine = self.engine.as_ref().unwrap_or_else(|| Engine::global());
        stackspy::unrecorded(|| Vm::attach(lua, engine, self.wants_stacks).map(Attached))
    }
}

/// The inherent constant wins where it exists, which is just for types that are `Send`.
struct IsSend<T>(PhantomData<T>);

#[allow(dead_code, reason = "which of the two is used depends on mlua's features")]
impl<T: Send> IsSend<T> {
    const ANSWER: bool = true;
}

#[allow(dead_code, reason = "whether the trait is used depends on mlua's features")]
trait Otherwise {
    const ANSWER: bool = false;
}

impl<T> Otherwise for IsSend<T> {}
