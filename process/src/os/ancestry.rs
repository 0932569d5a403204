//! Finds out when the run that this process belongs to began, such as a `cargo test`.

use std::fmt::Display;
use std::fs;
use std::time::{Duration, SystemTime};

/// The start of the oldest unbroken ancestor that was started with `STACKSPY_OUTPUT`, or else of
/// this process, which may have run another program before. Files written since then belong to this
/// run, and older ones to an earlier run.
pub fn run_began() -> Option<SystemTime> {
    // The process's own start is rounded up, since the run before may have ended just then. gVisor
    // tells 0.
    let own_start = parent_and_start("self").filter(|&(_, ticks)| ticks > 0);
    let mut start_ticks = own_start.map(|(_, ticks)| ticks + 1);
    let mut process = std::os::unix::process::parent_id();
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
    // An ancestor's start is rounded down, so that no file of this run looks older than the run.
    Some(boot + Duration::from_millis(start_ticks? * 1000 / ticks_per_second.max(1) as u64))
}

/// The parent and the start time of a process, if it was started with `STACKSPY_OUTPUT`.
fn member_of_run(process: u32) -> Option<(u32, u64)> {
    let variables = fs::read(format!("/proc/{process}/environ")).ok()?;
    variables.split(|&byte| byte == 0).find(|entry| entry.starts_with(b"STACKSPY_OUTPUT="))?;
    parent_and_start(process)
}

fn parent_and_start(process: impl Display) -> Option<(u32, u64)> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The second field is the name in parentheses, which may hold anything.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.nth(1)?.parse().ok()?, fields.nth(17)?.parse().ok()?))
}
