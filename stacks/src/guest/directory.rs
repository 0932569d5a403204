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
    if may_list && is_withdrawn_in_time() {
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

/// The GNU toolchain for Windows frees each thread-local at its thread's end, the latest to be made
/// first. So one that is made after the state withdraws it. False if the time for that has passed.
#[cfg(windows)]
fn is_withdrawn_in_time() -> bool {
    struct Listing;
    impl Drop for Listing {
        fn drop(&mut self) {
            withdraw();
        }
    }
    thread_local! {
        static LISTING: Listing = const { Listing };
    }
    LISTING.try_with(|_| ()).is_ok()
}

/// Always true: a thread's state outlasts the hook for its end.
#[cfg(not(windows))]
fn is_withdrawn_in_time() -> bool {
    true
}
