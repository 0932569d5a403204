//! A POSIX timer on a thread's CPU clock. It fires only while the thread runs, so it interrupts
//! no call, and only on the kernel's tick.

use std::time::Duration;
use std::{io, ptr};

use stackspy_process::threads::ThreadId;

use super::checked;
use super::threads::CpuTime;
use super::tick_signal::tick_signal;
use crate::sampling::routes::Token;

pub(super) struct Timer(usize);

impl Timer {
    /// Signals the thread each time that its clock has advanced by `period` nanoseconds.
    pub(super) fn start(
        thread: ThreadId,
        clock: CpuTime,
        period: u64,
        token: Token,
    ) -> io::Result<Self> {
        let period = Duration::from_nanos(period);
        let period =
            libc::timespec { tv_sec: period.as_secs() as _, tv_nsec: period.subsec_nanos().into() };
        let times = libc::itimerspec { it_interval: period, it_value: period };
        let mut id: libc::timer_t = ptr::null_mut();
        // SAFETY: All zeros is a valid `sigevent`, and the other pointers are to valid values.
        unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_notify_thread_id = thread;
            event.sigev_signo = tick_signal();
            event.sigev_value.sival_ptr = token.word() as *mut _;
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
