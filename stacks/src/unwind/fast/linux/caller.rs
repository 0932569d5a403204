//! What the preloaded library asks about the callers of the allocator. Runs in the allocator hook.

use super::{identities, modules};
use crate::RawFrame;
use crate::unwind::system;

/// Whether the nearest frame outside our own module may be the C library's or the loader's, which
/// may then hold a lock. This walks the stack slowly.
pub fn may_be_called_by_c_library() -> bool {
    let own = modules::locate(modules::own_address()).map(|module| module.index);
    let mut caller = None;
    system::trace(&mut |return_address, _| {
        caller = modules::locate(return_address.wrapping_sub(1)).map(|module| module.index);
        caller == own
    });
    let Some(identity) = caller.filter(|_| caller != own).and_then(identities::of) else {
        return true;
    };
    let name = identity.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    ["libc.", "libc-", "libpthread", "libdl", "ld-"]
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}

/// A frame's offset, if it is in the executable.
pub fn offset_in_program(frame: RawFrame) -> Option<u64> {
    let program = modules::list_permanent().first()?;
    frame.offset_in(program.index)
}
