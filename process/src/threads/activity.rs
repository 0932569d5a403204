//! What another thread is doing, as `/proc` tells it. Call this only with descriptors of our own.

use std::ffi::c_long;
use std::fs::File;
use std::io::{self, Read};

use crate::os::thread_ids::ThreadId;

/// Where a thread has entered the kernel, and what for.
#[derive(Clone, Copy, Debug)]
pub struct BlockedCall {
    /// The program counter.
    pub pc: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The call's number; -1 if the thread is blocked in a page fault.
    pub number: c_long,
    /// The call's first two arguments.
    pub arguments: [usize; 2],
}

/// What a thread is doing.
pub enum Activity {
    /// The thread has a processor, or is ready for one.
    Running,
    /// The thread waits in the kernel.
    Blocked(BlockedCall),
    /// The thread has ended, and is still listed.
    Ended,
}

/// Lends the content of a thread's short file to `parse`. One read takes all of it.
pub fn read_file<T>(
    thread: ThreadId,
    file: &str,
    parse: impl FnOnce(&[u8]) -> Option<T>,
) -> io::Result<T> {
    let mut buffer = [0; 1024];
    let length = File::open(format!("/proc/self/task/{thread}/{file}"))?.read(&mut buffer)?;
    parse(&buffer[..length]).ok_or(io::ErrorKind::InvalidData.into())
}

/// What a thread is doing now.
pub fn activity(thread: ThreadId) -> io::Result<Activity> {
    read_file(thread, "syscall", |text| {
        if text.starts_with(b"running") {
            return Some(Activity::Running);
        }
        let hexadecimal = |word: &str| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut words = str::from_utf8(text).ok()?.split_ascii_whitespace();
        let (pc, sp) = (hexadecimal(words.next_back()?)?, hexadecimal(words.next_back()?)?);
        let number = words.next()?.parse().ok()?;
        let arguments = [(); 2].map(|()| words.next().and_then(hexadecimal).unwrap_or(0));
        Some(if sp == 0 {
            Activity::Ended
        } else {
            Activity::Blocked(BlockedCall { pc, sp, number, arguments })
        })
    })
}
