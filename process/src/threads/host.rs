//! The host's threads, and when the last of them has ended. Call these functions only with
//! descriptors of our own.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::own::OwnThread;
use crate::copies;
use crate::os::thread_ids::{ThreadId, main_thread};

/// Takes the threads of stackspy out of a list, also those of its other copies in the process.
pub fn remove_own(threads: &mut Vec<ThreadId>) {
    threads.retain(|&thread| !copies::threads().any(|own| (own.contains)(thread)));
}

/// The nanoseconds that the threads of all copies of stackspy have run for.
pub fn own_cpu_time() -> u64 {
    copies::threads().map(|own| (own.cpu_time)()).sum()
}

/// The threads that are not ours.
pub fn of_host() -> io::Result<Vec<ThreadId>> {
    let entries = std::fs::read_dir("/proc/self/task")?;
    let mut threads =
        entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    remove_own(&mut threads);
    Ok(threads)
}

#[derive(Clone, Copy, PartialEq)]
enum MainThread {
    Alive,
    /// The thread has ended with this exit code, and stays listed until the process ends.
    Ended(i32),
}

/// The state of the main thread; `None` if `/proc` does not tell. It allocates nothing, so that it
/// works while the host has no memory left.
fn state_of_main() -> Option<MainThread> {
    /// How many fields lie between the state and the exit status.
    const FIELDS_BEFORE_STATUS: usize = 48;
    let (mut path, mut stat) = (io::Cursor::new([0; 64]), [0; 1024]);
    write!(path, "/proc/self/task/{}/stat", main_thread()).ok()?;
    let path = str::from_utf8(&path.get_ref()[..path.position() as usize]).ok()?;
    let length = File::open(path).ok()?.read(&mut stat).ok()?;
    // The state follows the name, which may hold anything.
    let after_name = stat[..length].rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    if fields.next()? != "Z" {
        return Some(MainThread::Alive);
    }
    let status = fields.nth(FIELDS_BEFORE_STATUS).and_then(|status| status.parse().ok());
    Some(MainThread::Ended(libc::WEXITSTATUS(status.unwrap_or(0))))
}

/// Whether a thread is the main one, and has ended.
pub fn is_ended_main(thread: ThreadId) -> bool {
    thread == main_thread() && matches!(state_of_main(), Some(MainThread::Ended(_)))
}

/// Whether the host has a thread left. If that cannot be told, the answer is no, so that no thread
/// of ours keeps the process alive.
fn host_has_threads() -> bool {
    of_host().is_ok_and(|threads| !threads.into_iter().all(is_ended_main))
}

impl OwnThread {
    /// Whether the host's last thread has ended, with or without its destructors.
    pub fn must_end(&self) -> bool {
        static HAS_OUTLIVED_MAIN: AtomicBool = AtomicBool::new(false);
        match state_of_main() {
            Some(MainThread::Alive) => false,
            None => self.has_outlived_starter() && !host_has_threads(),
            Some(MainThread::Ended(_)) if host_has_threads() => {
                HAS_OUTLIVED_MAIN.store(true, Relaxed);
                false
            }
            // A process has the code of its last thread, which would now be one of ours.
            Some(MainThread::Ended(code @ 1..)) if !HAS_OUTLIVED_MAIN.load(Relaxed) => {
                // SAFETY: The call takes no pointer. A thread that ends with a code has run no exit
                // handlers either.
                unsafe { libc::_exit(code) }
            }
            Some(MainThread::Ended(_)) => true,
        }
    }
}
