//! The copies of stackspy in this process. Each library that links it has its own, and none must
//! take another's threads or reports for the host's work.

crate::if_supported_linux!({
    mod meeting;
    pub use meeting::join;
} else {
    /// Does nothing: copies do not find each other on this platform.
    pub fn join() {}
});

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Acquire;

use crate::threads::ThreadId;
use crate::{end, gate};

/// What one copy offers the others. They may be of other versions, so fields may never change.
#[repr(C)]
pub(crate) struct Copy {
    /// The next copy in a ring of all; null while this copy knows of no other.
    next: AtomicPtr<Copy>,
    pub(crate) has_thread: extern "C" fn(ThreadId) -> bool,
    /// The nanoseconds that the copy's threads have run for.
    pub(crate) cpu_time: extern "C" fn() -> u64,
    /// Whether the calling thread is doing the copy's own work.
    is_working: extern "C" fn() -> bool,
    /// Stops the copy's run from recording, as the last reports are about to be made.
    pub(crate) stop: extern "C" fn(),
    /// Makes the copy's report before a call that ends the program, and runs no exit handler.
    pub(crate) report_before: extern "C" fn(end::Ending),
}

static THIS: Copy = Copy {
    next: AtomicPtr::new(ptr::null_mut()),
    has_thread,
    cpu_time,
    is_working,
    stop: end::stop_this_copy,
    report_before: end::report_this_copy_before,
};

crate::if_cfg!(target_os = "linux"; {
    use crate::threads::own;

    extern "C" fn has_thread(thread: ThreadId) -> bool {
        own::is_own(thread)
    }

    extern "C" fn cpu_time() -> u64 {
        own::cpu_time()
    }
} else {
    extern "C" fn has_thread(_: ThreadId) -> bool {
        false
    }

    extern "C" fn cpu_time() -> u64 {
        0
    }
});

extern "C" fn is_working() -> bool {
    gate::is_own_work()
}

impl Copy {
    fn next(&self) -> Option<&'static Self> {
        // SAFETY: The pointer is null, or leads to a static of a module that stays loaded.
        unsafe { self.next.load(Acquire).as_ref() }.filter(|&next| !ptr::eq(next, &THIS))
    }
}

/// This copy, and then each other that it has met.
pub(crate) fn all() -> impl Iterator<Item = &'static Copy> {
    std::iter::successors(Some(&THIS), |copy| copy.next())
}

/// Whether this copy has met another. The allocator hook calls this.
#[inline(always)]
pub fn are_several() -> bool {
    crate::inline::InlineAtomic::load_inline(&THIS.next, Acquire) as usize != 0
}

/// Whether this thread is doing the work of another copy. The allocator hook calls this.
pub fn is_other_working() -> bool {
    all().skip(1).any(|copy| (copy.is_working)())
}
