//! Tells from a system call what a thread waits for.

use stackspy_model::WaitKind;
use stackspy_process::threads::BlockedCall;

#[expect(non_upper_case_globals, reason = "the names are libc's")]
pub(super) fn wait_kind(call: &BlockedCall) -> WaitKind {
    use libc::*;
    // Waiting for no descriptor is an old way to sleep.
    let sleep_if = |has_none| if has_none { WaitKind::Sleep } else { WaitKind::Io };
    let [first, second] = call.arguments;
    match call.number {
        SYS_futex | SYS_futex_waitv | SYS_flock | SYS_fcntl | SYS_semop | SYS_semtimedop => {
            WaitKind::Lock
        }
        SYS_nanosleep | SYS_clock_nanosleep => WaitKind::Sleep,
        SYS_ppoll => sleep_if(second == 0),
        SYS_pselect6 => sleep_if(first == 0),
        #[cfg(target_arch = "x86_64")]
        SYS_poll => sleep_if(second == 0),
        #[cfg(target_arch = "x86_64")]
        SYS_select => sleep_if(first == 0),
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait | SYS_open | SYS_stat | SYS_lstat | SYS_rename | SYS_unlink | SYS_mkdir
        | SYS_rmdir | SYS_sendfile => WaitKind::Io,
        -1 | SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_write
        | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_recvfrom | SYS_recvmsg
        | SYS_recvmmsg | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_accept | SYS_accept4
        | SYS_connect | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_openat | SYS_close | SYS_fsync
        | SYS_fdatasync | SYS_sync | SYS_syncfs | SYS_msync | SYS_statx | SYS_newfstatat
        | SYS_getdents64 | SYS_unlinkat | SYS_mkdirat | SYS_renameat2 | SYS_ftruncate
        | SYS_fallocate | SYS_splice | SYS_copy_file_range | SYS_ioctl | SYS_io_getevents
        | SYS_io_uring_enter => WaitKind::Io,
        _ => WaitKind::Other,
    }
}
