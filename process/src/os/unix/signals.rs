//! Keeps signals away from our work. [`BlockedSignals`] runs in the allocator hook.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::zeroed;
use std::ptr;

/// Restores the thread's signal mask when dropped.
pub(crate) struct BlockedSignals {
    before: libc::sigset_t,
    _this_thread: PhantomData<*const ()>,
}

impl BlockedSignals {
    fn block(set: &libc::sigset_t) -> Self {
        let mut before = set_of(&[]);
        // SAFETY: Both sets are valid.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, set, &mut before) };
        Self { before, _this_thread: PhantomData }
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn all() -> Self {
        let mut all = set_of(&[]);
        // SAFETY: The set is valid.
        unsafe { libc::sigfillset(&mut all) };
        Self::block(&all)
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: The set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.before, ptr::null_mut()) };
    }
}

pub(crate) fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: The set is plain bits, and is emptied before anything is added.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

fn is_pending(signal: c_int) -> bool {
    let mut pending = set_of(&[]);
    // SAFETY: The set is valid.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}

/// Runs `write`, where a closed pipe or a limit on file sizes is an error and not the program's
/// end.
pub fn without_write_signals<T>(write: impl FnOnce() -> T) -> T {
    const RAISED_BY_WRITES: [c_int; 2] = [libc::SIGPIPE, libc::SIGXFSZ];
    let _blocked = BlockedSignals::block(&set_of(&RAISED_BY_WRITES));
    let were_pending = RAISED_BY_WRITES.map(is_pending);
    let result = write();
    for (signal, was_pending) in RAISED_BY_WRITES.into_iter().zip(were_pending) {
        if !was_pending && is_pending(signal) {
            // SAFETY: The set is valid, and its signal is pending, so the call returns at once.
            unsafe { libc::sigwait(&set_of(&[signal]), &mut 0) };
        }
    }
    result
}
