//! Keeps signals away from our work. [`BlockedSignals`] runs in the allocator hook.

use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::zeroed;
use std::ptr;

use crate::spare_stack;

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

fn set_of(signals: &[c_int]) -> libc::sigset_t {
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

/// Runs `write`, where a closed pipe or a limit on file sizes is an error and not the program's end.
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

/// While this exists, an abort in work that may be [abandoned](spare_stack::abandon) ends only that.
pub(crate) struct CaughtAborts(libc::sigaction);

impl CaughtAborts {
    pub(crate) fn new() -> Self {
        extern "C" fn on_abort(signal: c_int) {
            spare_stack::abandon();
            // SAFETY: Some other thread aborts, and the default action is back.
            unsafe { libc::raise(signal) };
        }
        // SAFETY: All zeros is a valid action, and the handler has the plain type.
        unsafe {
            let [mut host, mut ours]: [libc::sigaction; 2] = zeroed();
            ours.sa_sigaction = on_abort as *const () as usize;
            // The signal stays open, since the handler may never return.
            ours.sa_flags = libc::SA_NODEFER | libc::SA_RESETHAND;
            libc::sigaction(libc::SIGABRT, &ours, &mut host);
            Self(host)
        }
    }
}

impl Drop for CaughtAborts {
    fn drop(&mut self) {
        // SAFETY: The action is the one that was installed before.
        unsafe { libc::sigaction(libc::SIGABRT, &self.0, ptr::null_mut()) };
    }
}
