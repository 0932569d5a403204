//! What `/proc` tells of the process's threads. Only our own threads call this, so no descriptor
//! is ever the host's. None stays open, so a host that changes its root leaves no way out behind.

use std::io;

use stackspy_process::threads::{ThreadId, read_file as read};

use crate::sampling::run_queue::QueueTime;
use crate::sampling::thread_name::ThreadName;

fn words(text: &[u8]) -> impl DoubleEndedIterator<Item = &str> {
    str::from_utf8(text).unwrap_or_default().split_ascii_whitespace()
}

/// A field of `stat`, as proc_pid_stat(5) numbers it. The second is the name, which may hold
/// anything.
fn stat_field(text: &[u8], number: usize) -> Option<&str> {
    words(text.rsplit(|&byte| byte == b')').next()?).nth(number - 3)
}

pub(super) fn name(thread: ThreadId) -> io::Result<ThreadName> {
    read(thread, "comm", |line| line.strip_suffix(b"\n").map(ThreadName::new))
}

const PENDING_SIGNALS: usize = 31;
const BLOCKED_SIGNALS: usize = 32;

/// Whether a signal is in each of these fields of `stat`.
fn has_signal_in(thread: ThreadId, signal: i32, fields: &[usize]) -> bool {
    let common = |text: &[u8]| {
        let mask = |&field: &usize| stat_field(text, field)?.parse::<u64>().ok();
        fields.iter().try_fold(u64::MAX, |common, field| Some(common & mask(field)?))
    };
    read(thread, "stat", common).is_ok_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Whether a thread has a signal blocked, and pending too.
pub(super) fn holds_back(thread: ThreadId, signal: i32) -> bool {
    has_signal_in(thread, signal, &[PENDING_SIGNALS, BLOCKED_SIGNALS])
}

pub(super) fn blocks(thread: ThreadId, signal: i32) -> bool {
    has_signal_in(thread, signal, &[BLOCKED_SIGNALS])
}

/// How often and how long a thread has been ready to run without a processor. The kernel adds each
/// such time when it ends.
pub(super) fn queue_time(thread: ThreadId) -> Option<QueueTime> {
    let parse = |text: &[u8]| {
        let mut numbers = words(text).skip(1).map(str::parse);
        Some(QueueTime { nanoseconds: numbers.next()?.ok()?, count: numbers.next()?.ok()? })
    };
    read(thread, "schedstat", parse).ok()
}

/// How often a thread has left its processor to wait. The file is long, and costly.
pub(super) fn waits(thread: ThreadId) -> Option<u64> {
    let status = std::fs::read(format!("/proc/self/task/{thread}/status")).ok()?;
    let mut lines = status.rsplit(|&byte| byte == b'\n');
    words(lines.find_map(|line| line.strip_prefix(b"voluntary_ctxt_switches:"))?)
        .next()?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_and_spaces_does_not_shift_the_fields() {
        assert_eq!(stat_field(b"7 (a) Z (\xff b) S 1 2\n", 3), Some("S"));
    }
}
