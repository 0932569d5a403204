//! Keeps an abort in our work at exit from ending the program.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::spare_stack;

/// The host's action for `SIGABRT`, while ours stands in its place.
struct HostsAction(UnsafeCell<MaybeUninit<libc::sigaction>>);

// SAFETY: Only the owner of `ARE_ABORTS_CAUGHT` writes it, before the handler that reads it is
// installed.
unsafe impl Sync for HostsAction {}

static HOSTS_ACTION: HostsAction = HostsAction(UnsafeCell::new(MaybeUninit::uninit()));
static ARE_ABORTS_CAUGHT: AtomicBool = AtomicBool::new(false);

/// While this guard exists, an abort in work that may be [abandoned](spare_stack::abandon) ends
/// only that work. Any other abort goes to the host's handler.
pub(crate) struct CaughtAborts {
    is_owner: bool,
}

impl CaughtAborts {
    pub(crate) fn new() -> Self {
        let is_owner = !ARE_ABORTS_CAUGHT.swap(true, Acquire);
        if is_owner {
            // SAFETY: All zeros is a valid action, and the handler has the type that its flag
            // states.
            unsafe {
                let mut ours: libc::sigaction = zeroed();
                ours.sa_sigaction = on_abort as *const () as usize;
                // The signal stays unblocked, since the handler may never return.
                ours.sa_flags = libc::SA_NODEFER | libc::SA_SIGINFO;
                libc::sigaction(libc::SIGABRT, ptr::null(), HOSTS_ACTION.0.get().cast());
                libc::sigaction(libc::SIGABRT, &ours, ptr::null_mut());
            }
        }
        Self { is_owner }
    }
}

extern "C" fn on_abort(signal: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    // SAFETY: This signal has a sender.
    if unsafe { info.si_pid() } as u32 == std::process::id() {
        spare_stack::abandon();
    }
    restore_hosts_action();
    // SAFETY: The call takes no pointer.
    unsafe { libc::raise(signal) };
}

fn restore_hosts_action() {
    // SAFETY: The action was saved before ours was first installed.
    unsafe { libc::sigaction(libc::SIGABRT, HOSTS_ACTION.0.get().cast(), ptr::null_mut()) };
}

fn is_ours_installed() -> bool {
    // SAFETY: All zeros is a valid action, and nothing is changed.
    unsafe {
        let mut present: libc::sigaction = zeroed();
        libc::sigaction(libc::SIGABRT, ptr::null(), &mut present);
        present.sa_sigaction == on_abort as *const () as usize
    }
}

impl Drop for CaughtAborts {
    fn drop(&mut self) {
        if self.is_owner {
            // The host may have installed another handler meanwhile.
            if is_ours_installed() {
                restore_hosts_action();
            }
            ARE_ABORTS_CAUGHT.store(false, Release);
        }
    }
}
