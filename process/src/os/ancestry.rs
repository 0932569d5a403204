//! Finds out when the run that this process belongs to began, such as a `cargo test`.

use std::fs;
use std::time::{Duration, SystemTime};

/// The start of the oldest unbroken ancestor that was started with `STACKSPY_OUTPUT`. Files
/// written since then belong to this run, and older ones may be replaced.
pub fn run_began() -> Option<SystemTime> {
    let mut process = std::os::unix::process::parent_id();
    let mut start_ticks = None;
    while let Some((parent, ticks)) = member_of_run(process) {
        (process, start_ticks) = (parent, Some(ticks));
    }
    let mut uptime = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `uptime` is a valid place, and `sysconf` takes no pointer.
    let ticks_per_second = unsafe {
        libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut uptime);
        libc::sysconf(libc::_SC_CLK_TCK)
    };
    let boot = SystemTime::now() - Duration::new(uptime.tv_sec as u64, uptime.tv_nsec as u32);
    // Rounded down, so that no file of this run looks older than the run.
    Some(boot + Duration::from_millis(start_ticks? * 1000 / ticks_per_second.max(1) as u64))
}

/// The parent and the start time of a process, if it was started with `STACKSPY_OUTPUT`.
fn member_of_run(process: u32) -> Option<(u32, u64)> {
    let variables = fs::read(format!("/proc/{process}/environ")).ok()?;
    variables.split(|&byte| byte == 0).find(|entry| entry.starts_with(b"STACKSPY_OUTPUT="))?;
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The second field is the name in parentheses, which may hold anything.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.nth(1)?.parse().ok()?, fields.nth(17)?.parse().ok()?))
}
