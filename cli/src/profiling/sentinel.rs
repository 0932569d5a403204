//! Tells a signal that was sent to the command alone from one that its whole process group got.
//!
//! A terminal, `timeout` and a shell's `kill %1` signal the group, and so the program has such a signal
//! already. Many services end at once on a second one. The kernel does not tell how a signal was
//! addressed, so one more process of the group waits with all signals blocked, and is asked.

use std::ffi::c_int;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use super::signals;

/// A service manager signals each of its processes in turn, within about this time.
const LONGEST_DELAY: std::time::Duration = std::time::Duration::from_millis(20);

/// The way to the sentinel, which ends when this is dropped.
pub struct Sentinel(UnixStream);

impl Sentinel {
    /// Starts the sentinel. Call it with all signals blocked, and before any thread is started.
    pub fn start() -> io::Result<Self> {
        let (ours, mut its) = UnixStream::pair()?;
        // SAFETY: The process has one thread, and the child never returns.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            1.. => Ok(Self(ours)),
            0 => {
                // SAFETY: The child uses only its socket, and the name is a C string.
                unsafe {
                    // Under our name, `pkill stackspy` would look like a signal for the group.
                    libc::prctl(libc::PR_SET_NAME, c"signal-sentinel".as_ptr());
                    open_descriptors()
                        .into_iter()
                        .filter(|&it| it != its.as_raw_fd())
                        .for_each(|it| _ = libc::close(it));
                }
                let mut asked = [0];
                while its.read_exact(&mut asked).is_ok() {
                    let has_it =
                        signals::take(&signals::only(asked[0].into()), Some(LONGEST_DELAY))
                            .is_some();
                    let _ = its.write_all(&[has_it.into()]);
                }
                // SAFETY: The call takes no pointer.
                unsafe { libc::_exit(0) }
            }
        }
    }

    /// Whether the group has got this signal. Ask once for each that the command gets.
    pub fn has_got(&self, signal: c_int) -> bool {
        let mut answer = [0];
        (&self.0)
            .write_all(&[signal as u8])
            .and_then(|()| (&self.0).read_exact(&mut answer))
            .is_ok()
            && answer == [1]
    }
}

/// The numbers of this process's descriptors, and one that is closed again.
pub fn open_descriptors() -> Vec<c_int> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}
