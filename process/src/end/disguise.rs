//! Lets the host see the default where our handler for a fatal signal stands. Runs in the signal
//! handler.
//!
//! Some programs install their own handler only in the place of the default, or check that it is
//! there. So our module's calls of `sigaction` and `signal` come here.

use std::ffi::c_int;
use std::mem::zeroed;

use super::fatal_signals::{catch_again, is_our_handler};
use crate::os::{self, KeepErrno};

crate::if_static_musl!({
    // There are no imports to redirect. The linker takes the first of two weak definitions, and any other
    // before both, so these yield to the host's and come before musl's.
    std::arch::global_asm!(
        ".pushsection .text.stackspy_disguise, \"ax\", %progbits",
        ".weak sigaction, signal, stackspy_disguise",
        ".type sigaction, %function",
        ".type signal, %function",
        ".p2align 2",
        "stackspy_disguise:",
        #[cfg(target_arch = "x86_64")]
        "sigaction: jmp {sigaction}\nsignal: jmp {signal}",
        #[cfg(target_arch = "aarch64")]
        "sigaction: b {sigaction}\nsignal: b {signal}",
        ".popsection",
        sigaction = sym sigaction,
        signal = sym signal,
    );

    /// Does nothing but have the definitions linked.
    pub(super) fn hide_handlers() {
        unsafe extern "C" {
            fn stackspy_disguise();
        }
        std::hint::black_box(stackspy_disguise as *const ());
    }

    /// # Safety
    /// As for C's `signal`.
    unsafe fn original_signal(number: c_int, new: usize) -> usize {
        // SAFETY: All zeros is a valid action, and the caller vouches for the handler.
        unsafe {
            let action = libc::sigaction { sa_sigaction: new, sa_flags: libc::SA_RESTART, ..zeroed() };
            let mut old: libc::sigaction = zeroed();
            if os::sigaction(number, &action, &mut old) == 0 { old.sa_sigaction } else { libc::SIG_ERR }
        }
    }
} else {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Acquire;

    use super::imports::{self, Redirection};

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

    /// # Safety
    /// As for C's `signal`.
    unsafe fn original_signal(number: c_int, new: usize) -> usize {
        type Signal = unsafe extern "C" fn(c_int, usize) -> usize;
        // SAFETY: The address of `signal` was stored before any call came here.
        unsafe { std::mem::transmute::<usize, Signal>(SIGNAL.load(Acquire))(number, new) }
    }
});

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
    // SAFETY: The caller's promises are passed on.
    let old = unsafe { original_signal(number, new) };
    if old != libc::SIG_ERR && new == libc::SIG_DFL {
        let _errno = KeepErrno::now();
        catch_again(number);
    }
    if is_our_handler(number, old) { libc::SIG_DFL } else { old }
}
