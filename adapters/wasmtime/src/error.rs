//! Why attaching failed.

/// Why a module or component could not be attached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AttachError {
    /// The engine interprets, so there is no machine code.
    #[error("this engine runs Pulley, whose stack cannot be read; use Cranelift or Winch")]
    Interpreted,
    /// The engine runs a copy of the code in each store, and does not tell where.
    #[error("with Config::guest_debug each store runs its own copy of the code; switch it off")]
    GuestDebug,
    /// The bytes given to [`AttachedBuilder::wasm`](crate::AttachedBuilder::wasm) are not those
    /// that were compiled.
    #[error("the WebAssembly given for lines is not what was compiled: its functions differ")]
    OtherWasm,
    /// The bytes given to [`AttachedBuilder::wasm`](crate::AttachedBuilder::wasm), or their DWARF,
    /// are damaged.
    #[error("cannot read the WebAssembly given for lines: {0}")]
    Damaged(String),
}
