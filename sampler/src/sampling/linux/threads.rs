//! The names and clocks of threads. Runs in the signal handler.

use stackspy_process::threads::ThreadId;
use stackspy_process::threads::own_cpu_time;
pub(super) use stackspy_process::threads::{current, main_thread, of_host};

use super::long_names;
use crate::sampling::thread_clocks::ThreadClocks;
use crate::sampling::thread_name::ThreadName;

pub(super) struct LinuxClocks;

impl ThreadClocks for LinuxClocks {
    fn monotonic_time(&self) -> u64 {
        wall_time()
    }

    fn cpu_time(&self, thread: ThreadId) -> Option<u64> {
        cpu_time(thread)
    }

    fn host_cpu_time(&self) -> u64 {
        let own = own_cpu_time();
        read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or(0).saturating_sub(own)
    }

    fn processors(&self) -> usize {
        // SAFETY: The call takes no pointer.
        unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
    }

    fn whole_name(&self, thread: ThreadId, cut: ThreadName) -> Option<String> {
        long_names::read(thread, cut)
    }
}

pub(super) fn current_name() -> ThreadName {
    let mut name = ThreadName::default();
    // SAFETY: The kernel writes 16 bytes at most.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.0.as_mut_ptr()) };
    name
}

/// What a thread's CPU clock counts, as the kernel numbers it.
#[derive(Clone, Copy)]
pub(crate) enum CpuTime {
    /// The scheduler ticks that found the thread running.
    Ticks = 0,
    /// The scheduler ticks that found the thread in user mode.
    UserTicks = 1,
    /// The exact time that the thread ran.
    Exact = 2,
}

impl CpuTime {
    /// The clock of a thread; 0 is the calling one.
    pub(crate) fn of(self, thread: ThreadId) -> libc::clockid_t {
        const PER_THREAD: libc::clockid_t = 4;
        !thread << 3 | PER_THREAD | self as libc::clockid_t
    }
}

/// A clock's time in nanoseconds; `None` if the clock's thread has ended.
pub(crate) fn read_clock(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// The exact time that a thread has run; `None` if it has ended.
pub(crate) fn cpu_time(thread: ThreadId) -> Option<u64> {
    read_clock(CpuTime::Exact.of(thread))
}

pub(crate) fn current_cpu_time() -> u64 {
    stackspy_process::os::thread_cpu_time().unwrap_or_default().as_nanos() as u64
}

pub(crate) fn wall_time() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

/// The time that scheduler ticks found a thread in the kernel.
pub(crate) fn kernel_ticks(thread: ThreadId) -> u64 {
    // In this order, a tick in between can only make the result too small.
    let [all, user] = [CpuTime::Ticks, CpuTime::UserTicks].map(|time| read_clock(time.of(thread)));
    all.unwrap_or(0).saturating_sub(user.unwrap_or(0))
}
