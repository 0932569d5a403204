//! Sets of signals, and waiting for one that is blocked.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr;
use std::time::Duration;

use libc::sigset_t;

pub fn all() -> sigset_t {
    // SAFETY: All zeros is a valid place for a set.
    unsafe {
        let mut set = zeroed();
        libc::sigfillset(&mut set);
        set
    }
}

pub fn only(signal: c_int) -> sigset_t {
    // SAFETY: All zeros is an empty set.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        set
    }
}

/// Changes this thread's mask as `how` says, and returns the old one. A forked child may call this.
pub fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    // SAFETY: Both sets are valid.
    unsafe {
        let mut old = zeroed();
        libc::pthread_sigmask(how, set, &mut old);
        old
    }
}

/// Takes a pending signal of the set, and waits for one so long at most. It also gives up when the
/// process is continued after a stop.
pub fn take(set: &sigset_t, limit: Option<Duration>) -> Option<libc::siginfo_t> {
    let limit = limit
        .map(|it| libc::timespec { tv_sec: it.as_secs() as _, tv_nsec: it.subsec_nanos().into() });
    // SAFETY: All zeros is a valid place for the information, and the limit is null or valid.
    unsafe {
        let mut info = zeroed();
        (libc::sigtimedwait(set, &mut info, limit.as_ref().map_or(ptr::null(), ptr::from_ref)) > 0)
            .then_some(info)
    }
}
