//! What `/proc` tells of the process's threads. Only our own threads call this, so no descriptor
//! is ever the host's. None stays open, so a host that changes its root leaves no way out behind.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use stackspy_process::threads::ThreadId;
use stackspy_stacks::unwind::blocked::{Memory, Stopped};

use super::system_call::SystemCall;
use crate::sampling::run_queue::QueueTime;
use crate::sampling::thread_name::ThreadName;

/// Lends the content of a thread's short file to `parse`. One read takes all of it.
fn read<T>(thread: ThreadId, file: &str, parse: impl FnOnce(&[u8]) -> Option<T>) -> io::Result<T> {
    let mut buffer = [0; 1024];
    let length = File::open(format!("/proc/self/task/{thread}/{file}"))?.read(&mut buffer)?;
    parse(&buffer[..length]).ok_or(io::ErrorKind::InvalidData.into())
}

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

/// How often a thread has lost its processor against its will. The file is long, and costly.
pub(super) fn preemptions(thread: ThreadId) -> Option<u64> {
    let status = std::fs::read(format!("/proc/self/task/{thread}/status")).ok()?;
    let mut lines = status.rsplit(|&byte| byte == b'\n');
    words(lines.find_map(|line| line.strip_prefix(b"nonvoluntary_ctxt_switches:"))?)
        .next()?
        .parse()
        .ok()
}

/// What a thread is doing.
pub(super) enum ThreadActivity {
    /// The thread has a processor, or is ready for one.
    Running,
    Blocked(Stopped, SystemCall),
    Ended,
}

pub(super) fn activity(thread: ThreadId) -> io::Result<ThreadActivity> {
    read(thread, "syscall", |text| {
        if text.starts_with(b"running") {
            return Some(ThreadActivity::Running);
        }
        let hexadecimal = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut words = words(text);
        let (pc, sp) = (hexadecimal(words.next_back()?)?, hexadecimal(words.next_back()?)?);
        let number = words.next()?.parse().ok()?;
        let arguments = [(); 2].map(|()| words.next().and_then(hexadecimal).unwrap_or(0));
        let call = SystemCall { number, arguments };
        Some(if sp == 0 {
            ThreadActivity::Ended
        } else {
            ThreadActivity::Blocked(Stopped { pc, sp }, call)
        })
    })
}

const CHUNK_BYTES: usize = 4096;

/// Reads the process's memory through the kernel, so that what is gone is an error and no crash.
/// Each part is read once.
pub(super) struct ProcessMemory {
    file: File,
    chunks: Vec<(usize, Box<[u8; CHUNK_BYTES]>)>,
}

impl ProcessMemory {
    pub(super) fn open() -> io::Result<Self> {
        Ok(Self { file: File::open("/proc/thread-self/mem")?, chunks: Vec::new() })
    }

    pub(super) fn bytes(&self, address: usize, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.file.read_exact_at(&mut bytes, address as u64).ok().map(|()| bytes)
    }
}

impl Memory for ProcessMemory {
    fn word(&mut self, address: usize) -> Option<usize> {
        let (start, offset) = (address - address % CHUNK_BYTES, address % CHUNK_BYTES);
        let known = self.chunks.iter().rposition(|&(known, _)| known == start);
        if known.is_none() {
            let mut bytes = Box::new([0; CHUNK_BYTES]);
            self.file.read_exact_at(&mut *bytes, start as u64).ok()?;
            self.chunks.push((start, bytes));
        }
        let (_, bytes) = &self.chunks[known.unwrap_or(self.chunks.len() - 1)];
        Some(usize::from_ne_bytes(*bytes[offset..].first_chunk()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_and_spaces_does_not_shift_the_fields() {
        assert_eq!(stat_field(b"7 (a) Z (\xff b) S 1 2\n", 3), Some("S"));
    }
}
