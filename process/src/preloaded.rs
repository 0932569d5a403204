//! Whether this copy of stackspy is the library that `stackspy run` loads into a program.
//!
//! That library has its own standard library, and none of its code is the user's. It prints nothing,
//! since the program's standard error may be a part of its results.

use std::sync::OnceLock;

static SEND_TO_COMMAND: OnceLock<fn(&[u8])> = OnceLock::new();

/// Makes this copy the preloaded one. Call it before all else. `send_to_command` gets what would go
/// to standard error, and must be async-signal-safe.
pub fn begin(send_to_command: fn(&[u8])) {
    SEND_TO_COMMAND.get_or_init(|| send_to_command);
}

/// Whether [`begin`] has been called.
pub fn is_preloaded() -> bool {
    SEND_TO_COMMAND.get().is_some()
}

/// What takes the place of standard error, in the preloaded library.
#[cfg(unix)]
pub(crate) fn stderr() -> Option<fn(&[u8])> {
    SEND_TO_COMMAND.get().copied()
}
