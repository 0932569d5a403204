//! Why attaching failed.

/// Why a VM could not be attached.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AttachError {
    /// This VM is attached already.
    #[error("this Lua VM is attached already")]
    AlreadyAttached,
    /// mlua has its `send` feature, so the VM might run on a thread that is not watched.
    #[error(
        "with mlua's `send` feature, promise with .stays_on_this_thread() that the VM does not move"
    )]
    MayMove,
    /// Lua failed, or is not the Lua that is expected.
    #[error("cannot attach to Lua: {0}")]
    Lua(String),
}
