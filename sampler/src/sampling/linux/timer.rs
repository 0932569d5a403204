//! A POSIX timer on a thread's CPU clock. It fires only on a tick of the kernel's that finds the
//! thread running.

use std::time::Duration;
use std::{io, ptr};

use stackspy_process::threads::ThreadId;

use super::checked;
use super::threads::CpuTime;
use super::tick_signal::tick_signal;
use crate::sampling::routes::Token;

pub(super) struct Timer(usize);

pub(super) fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

/// The event that sends a thread our signal with a token.
pub(super) fn event_for(thread: ThreadId, token: Token) -> libc::sigevent {
    // SAFETY: All zeros is a valid `sigevent`.
    let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
    event.sigev_notify = libc::SIGEV_THREAD_ID;
    event.sigev_notify_thread_id = thread;
    event.sigev_signo = tick_signal();
    event.sigev_value.sival_ptr = token.word() as *mut _;
    event
}

impl Timer {
    /// Signals the thread each time that its clock has advanced by `period` nanoseconds.
    pub(super) fn start(
        thread: ThreadId,
        clock: CpuTime,
        period: u64,
        token: Token,
    ) -> io::Result<Self> {
        let period = timespec(Duration::from_nanos(period));
        let times = libc::itimerspec { it_interval: period, it_value: period };
        let (mut event, mut id) = (event_for(thread, token), ptr::null_mut());
        // SAFETY: The pointers are to valid values.
        unsafe {
            checked(libc::timer_create(clock.of(thread), &mut event, &mut id))?;
            let timer = Self(id as usize);
            checked(libc::timer_settime(id, 0, &times, ptr::null_mut()))?;
            Ok(timer)
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        // SAFETY: The timer exists, and is deleted once.
        unsafe { libc::timer_delete(self.0 as libc::timer_t) };
    }
}
