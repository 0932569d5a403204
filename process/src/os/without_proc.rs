//! What Linux tells through `/proc` is mostly not known on other systems.

use std::ops::Range;
use std::path::PathBuf;
use std::time::SystemTime;

use super::cgroup_usage::CgroupUsage;

pub(crate) fn program_path() -> Option<PathBuf> {
    std::env::current_exe().ok()
}

/// When the run that this process belongs to began; always `None`.
pub fn run_began() -> Option<SystemTime> {
    None
}

/// The resident bytes now; always `None`.
pub fn resident_bytes() -> Option<u64> {
    None
}

/// The resident bytes that are pages of mapped files; always `None`.
pub fn resident_file_bytes() -> Option<u64> {
    None
}

/// How many bytes of these mappings are resident; always `None`.
pub fn resident_bytes_in(_: &[Range<usize>]) -> Option<u64> {
    None
}

/// The usage of the process's cgroup; always `None`.
pub fn cgroup_usage() -> Option<CgroupUsage> {
    None
}

/// The bytes that a limit on address space still allows; always `None`.
pub fn address_space_left() -> Option<u64> {
    None
}

/// The most private bytes that have been resident; always `None`.
pub fn peak_private_bytes() -> Option<u64> {
    None
}
