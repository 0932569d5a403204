//! What the sampler reads of threads without stopping them.

use stackspy_process::threads::ThreadId;

use super::thread_name::ThreadName;

/// An operating system's clocks, in nanoseconds, and its names for threads.
pub(crate) trait ThreadClocks: Sync {
    fn monotonic_time(&self) -> u64;

    /// The time that a thread has run; `None` if it has ended.
    fn cpu_time(&self, thread: ThreadId) -> Option<u64>;

    /// The time that all threads of the process have run, without stackspy's own.
    fn host_cpu_time(&self) -> u64;

    /// How many threads can run at once.
    fn processors(&self) -> usize;

    /// The whole name of a thread whose name the system has cut, if that can be found.
    fn whole_name(&self, thread: ThreadId, cut: ThreadName) -> Option<String>;
}
