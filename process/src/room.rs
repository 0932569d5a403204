//! Tells whether our work can take some memory without endangering the host.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{ForkHandlers, Generation, os};

/// The memory that some work needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    /// The bytes that the work writes to.
    pub memory: u64,
    /// The bytes of the files that the work maps. They take address space, and little memory.
    pub mapped_files: u64,
}

/// The limit that leaves too little for some work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// `ulimit -v` or `ulimit -d`.
    AddressSpace,
    /// The limit of the process's cgroup.
    Cgroup,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AddressSpace => "`ulimit -v` or `-d` leaves too little address space",
            Self::Cgroup => "the cgroup's limit leaves too little memory",
        })
    }
}

/// The address space that is always left alone. Reading the cgroup's files allocates, and a thread
/// that starts needs a stack.
const RESERVED_ADDRESS_SPACE: u64 = 16 << 20;

impl Need {
    /// Fails unless the work takes at most half of what each limit leaves. The other half is for
    /// the host, which runs on meanwhile.
    pub fn check(self) -> Result<(), Shortage> {
        self.check_address_space()?;
        self.check_cgroup()
    }

    /// The first part of [`check`](Self::check). It allocates nothing.
    pub fn check_address_space(self) -> Result<(), Shortage> {
        let wanted = 2 * (self.memory + self.mapped_files) + RESERVED_ADDRESS_SPACE;
        match os::address_space_left() {
            Some(left) if left < wanted => Err(Shortage::AddressSpace),
            _ => Ok(()),
        }
    }

    /// The second part of [`check`](Self::check).
    pub fn check_cgroup(self) -> Result<(), Shortage> {
        match os::cgroup_usage() {
            Some(usage) if usage.left() < 2 * self.memory => Err(Shortage::Cgroup),
            _ => Ok(()),
        }
    }
}

/// The most memory for which [`Need::check`] passes; `None` without a limit.
pub fn spare_bytes() -> Option<u64> {
    let address_space =
        os::address_space_left().map(|left| left.saturating_sub(RESERVED_ADDRESS_SPACE));
    let in_cgroup = || os::cgroup_usage().map(|usage| usage.left());
    address_space.into_iter().chain(in_cgroup()).min().map(|left| left / 2)
}

/// The sum of this process's [`ReportCost`]s.
static REPORT_BYTES: AtomicU64 = AtomicU64::new(0);

/// The memory that a report of one scope or sampler would take. It counts toward [`for_reports`]
/// until it is dropped. The allocator hook adds to it.
pub struct ReportCost {
    bytes: u64,
    generation: Generation,
}

impl Default for ReportCost {
    fn default() -> Self {
        extern "C" fn forget_parents() {
            REPORT_BYTES.store(0, Relaxed);
        }
        static HANDLERS: ForkHandlers = ForkHandlers::in_child(forget_parents);
        HANDLERS.install();
        Self { bytes: 0, generation: Generation::current() }
    }
}

impl ReportCost {
    /// Adds to the cost.
    pub fn add(&mut self, bytes: u64) {
        self.bytes += bytes;
        REPORT_BYTES.fetch_add(bytes, Relaxed);
    }
}

impl Drop for ReportCost {
    fn drop(&mut self) {
        if self.generation.is_current() {
            REPORT_BYTES.fetch_sub(self.bytes, Relaxed);
        }
    }
}

/// What reports of all open scopes and samplers would take, without naming any new address.
pub fn for_reports() -> Need {
    const FIXED_BYTES: u64 = 1 << 20;
    Need { memory: FIXED_BYTES + REPORT_BYTES.load(Relaxed), mapped_files: 0 }
}
