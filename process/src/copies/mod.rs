//! The copies of stackspy in this process. Each library that links it has its own, and none must
//! take another's threads or reports for the host's work.

mod ring;

crate::if_supported_linux!({
    mod meeting;
    pub use meeting::join;
} else {
    /// Does nothing: copies do not find each other on this platform.
    pub fn join() {}
});

use std::ptr;
use std::sync::atomic::Ordering::Release;

use self::ring::THIS;
pub use self::ring::{Ending, are_several, is_other_working};
pub(crate) use self::ring::{Run, runs};

crate::if_cfg!(target_os = "linux"; {
    pub(crate) use self::ring::{Threads, threads};

    /// Tells all copies of this one's threads. Call it before starting any.
    pub(crate) fn offer_threads(threads: &'static Threads) {
        THIS.threads.store(ptr::from_ref(threads).cast_mut(), Release);
        join();
    }
});

/// Tells all copies of this one's run.
pub(crate) fn offer_run(run: &'static Run) {
    THIS.run.store(ptr::from_ref(run).cast_mut(), Release);
    join();
}
