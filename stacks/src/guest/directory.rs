//! Where samplers find each thread's guest state. [`FOR_HANDLER`] is read in the signal handler.

use hashbrown::HashMap;
use stackspy_process::ProcessLock;
use stackspy_process::os::ThreadSlot;
use stackspy_process::threads::{self, ThreadId};

/// The address of the thread's state, once it has any. A handler must not use the thread-local:
/// in a library that was loaded late, its first use allocates.
pub(super) static FOR_HANDLER: ThreadSlot = ThreadSlot::new();
/// Each thread's state, for other threads to read. While the list is locked, no listed thread ends
/// or moves its entries.
pub(super) static LISTED: ProcessLock<HashMap<ThreadId, usize>> = ProcessLock::new();

pub(super) fn announce(address: usize, may_list: bool) {
    FOR_HANDLER.prepare();
    FOR_HANDLER.set(address, false);
    if may_list {
        LISTED.lock().insert(threads::current(), address);
    }
}

pub(super) fn withdraw() {
    LISTED.lock().remove(&threads::current());
}

/// Until the result is dropped, no other thread reads this one's entries.
pub(super) fn keep_out() -> impl Sized {
    LISTED.lock()
}
