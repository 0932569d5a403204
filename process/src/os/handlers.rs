//! Reads and sets the handlers of signals, on Linux. Runs in the signal handler.

use std::ffi::c_int;
use std::mem::{transmute, zeroed};
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

type Sigaction = unsafe extern "C" fn(c_int, *const libc::sigaction, *mut libc::sigaction) -> c_int;

/// The address of the C library's `sigaction`, once our module's calls of it are redirected; else 0.
pub(crate) static SIGACTION: AtomicUsize = AtomicUsize::new(0);

crate::if_static_musl!({
    unsafe extern "C" {
        /// musl's own name for the function. The public one may lead to us.
        #[link_name = "__sigaction"]
        fn linked_sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
    }
} else {
    use libc::sigaction as linked_sigaction;
});

/// The C library's `sigaction`, which tells the truth.
///
/// # Safety
/// As for that function.
pub(crate) unsafe fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: The address is that function's, and the caller's promises are passed on.
    unsafe {
        match transmute::<usize, Option<Sigaction>>(SIGACTION.load(Acquire)) {
            Some(original) => original(signal, new, old),
            None => linked_sigaction(signal, new, old),
        }
    }
}

/// The address of a signal's handler, or `SIG_DFL` or `SIG_IGN`.
pub fn handler_of(signal: c_int) -> usize {
    // SAFETY: All zeros is a valid action, and the call changes no handler.
    unsafe {
        let mut present: libc::sigaction = zeroed();
        sigaction(signal, ptr::null(), &mut present);
        present.sa_sigaction
    }
}

/// Sets a handler that runs on the alternate stack, and after which calls restart. It blocks all
/// signals, since that stack may have no room for a second one.
///
/// # Safety
/// `handler` must be `SIG_DFL`, or a function that takes a signal, its information and a context.
pub unsafe fn set_handler(signal: c_int, handler: usize) {
    // SAFETY: All zeros is a valid action, and the caller vouches for the handler.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_ONSTACK | libc::SA_RESTART | libc::SA_SIGINFO;
        libc::sigfillset(&mut action.sa_mask);
        sigaction(signal, &action, ptr::null_mut());
    }
}

/// Lets these signals reach this thread.
pub fn unblock_signals(signals: &[c_int]) {
    // SAFETY: The set is valid.
    unsafe { libc::pthread_sigmask(libc::SIG_UNBLOCK, &super::set_of(signals), ptr::null_mut()) };
}
