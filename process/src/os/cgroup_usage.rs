//! How near a cgroup is to its limit.

/// The memory that a cgroup's processes use, without cached files, and the most that they may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CgroupUsage {
    /// The bytes in use.
    pub used: u64,
    /// The bytes at which the kernel kills a process.
    pub limit: u64,
}

impl CgroupUsage {
    /// The bytes up to the limit.
    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }
}
