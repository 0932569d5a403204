//! The names and clocks of threads. Runs in the signal handler.

pub(crate) use stackspy_process::threads::{ThreadId, current, of_host};

/// The system's name of a thread, padded with zeros.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ThreadName(pub(crate) [u64; 2]);

impl ThreadName {
    pub(crate) const MOST_BYTES: usize = 15;

    pub(crate) fn of_this_thread() -> Self {
        let mut name = Self::default();
        // SAFETY: The kernel writes 16 bytes at most.
        unsafe { libc::prctl(libc::PR_GET_NAME, name.0.as_mut_ptr()) };
        name
    }

    pub(crate) fn new(name: &[u8]) -> Self {
        let mut bytes = [[0; 8]; 2];
        let length = name.len().min(Self::MOST_BYTES);
        bytes.as_flattened_mut()[..length].copy_from_slice(&name[..length]);
        Self(bytes.map(u64::from_ne_bytes))
    }

    pub(crate) fn may_be_cut(self) -> bool {
        self.0[1].to_ne_bytes()[Self::MOST_BYTES - 9] != 0
    }

    /// What reports call a thread of this name. It allocates.
    pub(crate) fn text(self, thread: ThreadId) -> String {
        if thread == main_thread() {
            return "main".to_owned();
        }
        let bytes = self.0.map(u64::to_ne_bytes).concat();
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }
}

pub(crate) fn main_thread() -> ThreadId {
    std::process::id() as ThreadId
}

/// What a thread's CPU clock counts, as the kernel numbers it.
#[derive(Clone, Copy)]
pub(crate) enum CpuTime {
    /// The scheduler ticks that found the thread running.
    Ticks = 0,
    /// Those that found it in user mode.
    UserTicks = 1,
    /// The exact time that it ran.
    Exact = 2,
}

impl CpuTime {
    /// The clock of a thread; 0 is the calling one.
    pub(crate) fn of(self, thread: ThreadId) -> libc::clockid_t {
        const PER_THREAD: libc::clockid_t = 4;
        !thread << 3 | PER_THREAD | self as libc::clockid_t
    }
}

/// Nanoseconds; `None` if the clock's thread has ended.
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

pub(crate) fn process_cpu_time() -> u64 {
    read_clock(libc::CLOCK_PROCESS_CPUTIME_ID).unwrap_or(0)
}

pub(crate) fn wall_time() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

pub(crate) fn processors() -> usize {
    // SAFETY: Takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// The time that scheduler ticks found a thread in the kernel.
pub(crate) fn kernel_ticks(thread: ThreadId) -> u64 {
    // In this order, a tick in between can only make the result too small.
    let [all, user] = [CpuTime::Ticks, CpuTime::UserTicks].map(|time| read_clock(time.of(thread)));
    all.unwrap_or(0).saturating_sub(user.unwrap_or(0))
}
