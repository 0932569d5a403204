//! The clocks of Windows.

use std::sync::OnceLock;
use std::time::Instant;

use stackspy_process::threads::{self, CpuTimes, HostThread, ThreadId};

use crate::sampling::thread_clocks::ThreadClocks;
use crate::sampling::thread_name::ThreadName;

/// Nanoseconds since the first call.
pub(super) fn wall_time() -> u64 {
    static ORIGIN: OnceLock<Instant> = OnceLock::new();
    ORIGIN.get_or_init(Instant::now).elapsed().as_nanos() as u64
}

pub(super) struct WindowsClocks;

impl ThreadClocks for WindowsClocks {
    fn monotonic_time(&self) -> u64 {
        wall_time()
    }

    fn cpu_time(&self, thread: ThreadId) -> Option<u64> {
        HostThread::open(thread)?.times().map(CpuTimes::total)
    }

    fn host_cpu_time(&self) -> u64 {
        let own = threads::own_cpu_time();
        threads::process_cpu_time().saturating_sub(own)
    }

    fn processors(&self) -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// Always `None`: Windows cuts no name.
    fn whole_name(&self, _: ThreadId, _: ThreadName) -> Option<String> {
        None
    }
}
