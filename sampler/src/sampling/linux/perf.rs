//! A task clock from `perf_event_open`. Unlike a CPU timer, it is not bound to the kernel's tick,
//! and threads born later inherit it.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use super::threads::ThreadId;
use crate::sampling::routes::Token;

/// `struct perf_event_attr` as of Linux 5.13.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type_and_read_format: [u64; 2],
    flags: u64,
    unused: [u64; 9],
    sig_data: u64,
}

const TYPE_SOFTWARE: u32 = 1;
const COUNT_TASK_CLOCK: u64 = 1;
const INHERIT: u64 = 1 << 1;
/// Also where the kernel would allow it: a signal raised inside a system call causes `EINTR`.
const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 1 << 5 | 1 << 6;
const INHERIT_THREADS_ONLY: u64 = 1 << 35;
const REMOVE_ON_EXEC: u64 = 1 << 36;
const SIGTRAP: u64 = 1 << 37;
const FLAG_CLOSE_ON_EXEC: libc::c_ulong = 8;
const IOCTL_DISABLE: u32 = 0x2401;

/// Why `SIGTRAP` from perf events would put the program at risk, if it would.
pub(super) fn objection() -> Option<&'static str> {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let release = read("/proc/sys/kernel/osrelease");
    let version: Vec<u32> =
        release.split('.').take(2).map_while(|part| part.parse().ok()).collect();
    if version.as_slice() < [6, 1].as_slice() {
        // Older kernels kill a thread that has the signal blocked, or send it late.
        Some("the kernel is older than 6.1")
    } else if !read("/proc/self/status").contains("\nTracerPid:\t0\n") {
        Some("a debugger is attached")
    } else {
        None
    }
}

/// Signals a thread after each period that ends in user mode.
pub(super) struct TaskClock(OwnedFd);

impl TaskClock {
    pub(super) fn open(
        thread: ThreadId,
        period: u64,
        inherit: bool,
        token: Token,
    ) -> io::Result<Self> {
        let inherit = if inherit { INHERIT | INHERIT_THREADS_ONLY } else { 0 };
        let attributes = Attributes {
            kind: TYPE_SOFTWARE,
            size: size_of::<Attributes>() as u32,
            config: COUNT_TASK_CLOCK,
            sample_period: period,
            flags: inherit | EXCLUDE_KERNEL_AND_HYPERVISOR | REMOVE_ON_EXEC | SIGTRAP,
            sig_data: token.word(),
            ..Attributes::default()
        };
        let (any_cpu, no_group): (libc::c_long, libc::c_long) = (-1, -1);
        // SAFETY: The attributes are valid for their stated size, and a new descriptor is ours.
        unsafe {
            let thread = libc::c_long::from(thread);
            let open = libc::SYS_perf_event_open;
            match libc::syscall(open, &attributes, thread, any_cpu, no_group, FLAG_CLOSE_ON_EXEC) {
                ..0 => Err(io::Error::last_os_error()),
                descriptor => Ok(Self(OwnedFd::from_raw_fd(descriptor as i32))),
            }
        }
    }
}

impl Drop for TaskClock {
    fn drop(&mut self) {
        // A forked child's copy of the descriptor would keep the event running.
        // SAFETY: The descriptor is open, and the request takes no pointer.
        unsafe { libc::ioctl(self.0.as_raw_fd(), IOCTL_DISABLE as _, 0) };
    }
}
