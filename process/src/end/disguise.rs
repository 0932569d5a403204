//! Lets the host see the default where our handler for a fatal signal stands. Runs in the signal
//! handler.
//!
//! Some programs install their own handler only in the place of the default, or check that it is
//! there. So our module's calls of `sigaction` and `signal` come here.

use std::ffi::c_int;
use std::mem::{transmute, zeroed};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Acquire;

use super::fatal_signals::{catch_again, is_our_handler};
use super::imports::{self, Redirection};
use crate::os::{self, KeepErrno};

static SIGNAL: AtomicUsize = AtomicUsize::new(0);

pub(super) fn hide_handlers() {
    imports::redirect(&[
        Redirection {
            name: c"sigaction",
            replacement: (sigaction as *const ()).addr(),
            original: &os::SIGACTION,
        },
        Redirection {
            name: c"signal",
            replacement: (signal as *const ()).addr(),
            original: &SIGNAL,
        },
    ]);
}

unsafe extern "C" fn sigaction(
    number: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: The caller's promises are passed on, and a call that succeeds has used both pointers.
    unsafe {
        let sets_default = !new.is_null() && (*new).sa_sigaction == libc::SIG_DFL;
        let result = os::sigaction(number, new, old);
        if result == 0 && !old.is_null() && is_our_handler(number, (*old).sa_sigaction) {
            *old = zeroed();
        }
        if result == 0 && sets_default {
            let _errno = KeepErrno::now();
            catch_again(number);
        }
        result
    }
}

unsafe extern "C" fn signal(number: c_int, new: usize) -> usize {
    // SAFETY: The address of `signal` was stored before any call came here, and the caller's promises
    // are passed on.
    let old = unsafe {
        transmute::<usize, unsafe extern "C" fn(c_int, usize) -> usize>(SIGNAL.load(Acquire))(
            number, new,
        )
    };
    if old != libc::SIG_ERR && new == libc::SIG_DFL {
        let _errno = KeepErrno::now();
        catch_again(number);
    }
    if is_our_handler(number, old) { libc::SIG_DFL } else { old }
}
