//! Starts the run of a forked child that computes and does not allocate. Runs in the fork handler and
//! the signal handler.
//!
//! The timer counts only time in user mode, so it interrupts no call, and `exec` deletes it. It is
//! used through system calls, since the C library's wrappers may allocate.

use std::ptr;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use stackspy_process::os::{self, KeepErrno};
use stackspy_process::{end, own_heap};
use stackspy_run::forked;

use super::threads::{self, CpuTime};
use super::timer::{event_for, timespec};
use crate::sampling::routes::Token;

/// The time until the next try, if the thread was where no thread can be started.
const RETRY_AFTER: Duration = Duration::from_millis(1);

/// The kernel's number for the timer.
static TIMER: AtomicI32 = AtomicI32::new(-1);

pub(super) fn start() {
    // Only our own heap may be used in a handler, whatever that has interrupted.
    if !own_heap::replaces_system() {
        return;
    }
    let event = event_for(threads::current(), Token::OF_CHILD_TIMER);
    TIMER.store(-1, Relaxed);
    // SAFETY: The event is valid, and the kernel fills an `int` with the timer's number.
    unsafe {
        libc::syscall(libc::SYS_timer_create, CpuTime::UserTicks.of(0), &event, TIMER.as_ptr())
    };
    fire_after(forked::WORK_TIME);
}

/// The timer fires once, so that a child which installs a handler of its own gets one signal at most.
fn fire_after(time: Duration) {
    let once = libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(time) };
    let no_old = ptr::null_mut::<libc::itimerspec>();
    // SAFETY: The setting is valid, and a wrong number is an error.
    unsafe { libc::syscall(libc::SYS_timer_settime, TIMER.load(Relaxed), 0, &once, no_old) };
}

#[cold]
#[inline(never)]
pub(super) fn on_signal(context: &libc::ucontext_t) {
    let _errno = KeepErrno::now();
    // The timer's clock moves by whole ticks, and may be ahead of the true time.
    let has_worked = os::process_cpu_time().is_some_and(|time| time >= forked::WORK_TIME);
    if forked::is_waiting() && !(has_worked && end::may_start_threads(context)) {
        return fire_after(RETRY_AFTER);
    }
    // SAFETY: The call takes no pointer.
    unsafe { libc::syscall(libc::SYS_timer_delete, TIMER.swap(-1, Relaxed)) };
    forked::start();
}
