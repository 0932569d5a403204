//! The kernel's numbers for threads, on Linux. Runs in the signal handler.

use std::ffi::c_long;
use std::io;

/// The kernel's number for a thread.
pub type ThreadId = libc::pid_t;

/// The calling thread's number.
pub fn current() -> ThreadId {
    // SAFETY: This thread is alive.
    unsafe { id_of(libc::pthread_self()) }
}

/// The number of the thread that the process began with, or that forked it.
pub fn main_thread() -> ThreadId {
    std::process::id() as ThreadId
}

/// A thread's number, taken from its clock id, which libc makes without a system call.
///
/// # Safety
/// The thread must not have ended.
pub(crate) unsafe fn id_of(thread: libc::pthread_t) -> ThreadId {
    let mut clock = 0;
    // SAFETY: The call only reads the thread's control block.
    unsafe { libc::pthread_getcpuclockid(thread, &mut clock) };
    !(clock >> 3)
}

/// Whether the process has no thread of that number. It changes `errno`.
pub(crate) fn has_ended(thread: ThreadId) -> bool {
    let [process, thread, no_signal] =
        [std::process::id() as ThreadId, thread, 0].map(c_long::from);
    // SAFETY: The call takes no pointer, and sends nothing.
    let is_refused = unsafe { libc::syscall(libc::SYS_tgkill, process, thread, no_signal) } != 0;
    is_refused && io::Error::last_os_error().raw_os_error() == Some(libc::ESRCH)
}

/// The nanoseconds that a thread of this process has run for; `None` if it has ended.
pub fn cpu_time(thread: ThreadId) -> Option<u64> {
    const EXACT_TIME_OF_THREAD: libc::clockid_t = 6;
    super::read_clock(!thread << 3 | EXACT_TIME_OF_THREAD).map(|time| time.as_nanos() as u64)
}
