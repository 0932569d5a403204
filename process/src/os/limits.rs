//! How much more memory the process's limits and its cgroup's allow, on Linux.

use std::path::{Path, PathBuf};

use super::cgroup_usage::CgroupUsage;
use super::resident::{Size, size};

/// The bytes that `ulimit -v` and `ulimit -d` still allow; `None` without such a limit. It
/// allocates nothing.
pub fn address_space_left() -> Option<u64> {
    let left = |(resource, used)| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is a valid place.
        unsafe { libc::getrlimit(resource, &mut limit) };
        if limit.rlim_cur == libc::RLIM_INFINITY {
            return None;
        }
        Some(limit.rlim_cur.saturating_sub(size(used)?))
    };
    let limits = [(libc::RLIMIT_AS, Size::AddressSpace), (libc::RLIMIT_DATA, Size::Writable)];
    limits.into_iter().filter_map(left).min()
}

/// Where one version of cgroups keeps its figures of memory.
struct Hierarchy {
    /// The hierarchy's controller in `/proc/self/cgroup`.
    controller: &'static str,
    folder: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The keys of `memory.stat` for cached files, which the kernel drops before it kills.
    cached_files: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        folder: "",
        limit: "memory.max",
        usage: "memory.current",
        cached_files: ["active_file", "inactive_file"],
    },
    Hierarchy {
        controller: "memory",
        folder: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cached_files: ["total_active_file", "total_inactive_file"],
    },
];

/// Version 1 writes a number near the largest for no limit.
const NO_LIMIT: u64 = 1 << 62;

/// The usage of the cgroup that is nearest its limit, among the process's own and those around it.
pub fn cgroup_usage() -> Option<CgroupUsage> {
    let memberships = std::fs::read("/proc/self/cgroup").ok()?;
    tightest(&String::from_utf8_lossy(&memberships), Path::new("/sys/fs/cgroup"))
}

fn tightest(memberships: &str, mount: &Path) -> Option<CgroupUsage> {
    let mut usages = Vec::new();
    for hierarchy in &HIERARCHIES {
        let Some(own) = hierarchy.cgroup_among(memberships) else { continue };
        // A container may have its own cgroup mounted as the root, and still see the host's path.
        let folders = own.ancestors().map(|cgroup| mount.join(hierarchy.folder).join(cgroup));
        usages.extend(folders.filter_map(|folder| hierarchy.usage_in(&folder)));
    }
    usages.into_iter().min_by_key(CgroupUsage::left)
}

impl Hierarchy {
    /// The process's cgroup in this hierarchy, as a relative path.
    fn cgroup_among(&self, memberships: &str) -> Option<PathBuf> {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_this = controllers.split(',').any(|name| name == self.controller);
            is_this.then(|| path.trim_start_matches('/').into())
        })
    }

    fn usage_in(&self, folder: &Path) -> Option<CgroupUsage> {
        let read = |file| std::fs::read_to_string(folder.join(file)).ok();
        let limit = read(self.limit)?.trim().parse().ok().filter(|&limit| limit < NO_LIMIT)?;
        let with_files: u64 = read(self.usage)?.trim().parse().ok()?;
        let statistics = read("memory.stat").unwrap_or_default();
        let files = statistics.lines().filter_map(|line| {
            let (key, bytes) = line.split_once(' ')?;
            self.cached_files.contains(&key).then(|| bytes.parse::<u64>().ok())?
        });
        Some(CgroupUsage { limit, used: with_files.saturating_sub(files.sum()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(memberships: &str, files: &[(&str, &str)]) -> Option<(u64, u64)> {
        let mount = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = mount.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        }
        tightest(memberships, mount.path()).map(|usage| (usage.used, usage.limit))
    }

    #[test]
    fn the_cgroup_with_the_least_room_counts_without_its_cached_files() {
        let files = [
            ("pod/app/memory.max", "500"),
            ("pod/app/memory.current", "100"),
            ("pod/memory.max", "1000"),
            ("pod/memory.current", "990"),
            ("pod/memory.stat", "anon 900\nactive_file 30\ninactive_file 60"),
            ("memory.max", "max"),
        ];
        assert_eq!(usage("0::/pod/app\n", &files), Some((900, 1000)));
        assert_eq!(usage("0::/other\n", &files), None);
    }

    #[test]
    fn version_1_is_read_where_a_container_sees_the_hosts_path() {
        let memberships = "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/\n";
        let files = |limit| {
            [
                ("memory/memory.limit_in_bytes", limit),
                ("memory/memory.usage_in_bytes", "70"),
                ("memory/memory.stat", "inactive_file 1\ntotal_inactive_file 20"),
            ]
        };
        assert_eq!(usage(memberships, &files("100")), Some((50, 100)));
        assert_eq!(usage(memberships, &files("9223372036854771712")), None);
    }
}
