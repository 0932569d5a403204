//! How much of the process is in memory, as Linux tells it.

use std::io::Read;

/// A field of `statm`, in bytes. It allocates nothing, since it tells whether there is memory left.
fn size(field: usize) -> Option<u64> {
    let mut statm = [0; 256];
    let length = std::fs::File::open("/proc/self/statm").ok()?.read(&mut statm).ok()?;
    let pages: u64 = str::from_utf8(&statm[..length]).ok()?.split(' ').nth(field)?.parse().ok()?;
    // SAFETY: The call takes no pointer.
    Some(pages * unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64)
}

/// The resident bytes now.
pub fn resident_bytes() -> Option<u64> {
    size(1)
}

/// The bytes that `ulimit -v` still allows. `None` without such a limit.
pub fn address_space_left() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    if limit.rlim_cur == libc::RLIM_INFINITY {
        return None;
    }
    Some(limit.rlim_cur.saturating_sub(size(0)?))
}

/// The most bytes that have been resident, less those that are mapped files or shared now.
pub fn peak_private_bytes() -> Option<u64> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let bytes = |field: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(value.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
    };
    Some(bytes("VmHWM:")?.saturating_sub(bytes("RssFile:")? + bytes("RssShmem:")?))
}
