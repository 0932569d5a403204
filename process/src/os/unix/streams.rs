//! Writes to a pipe or a device, without waiting for good for its reader.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use crate::wait_until;

/// How long a reader may take nothing.
const LONGEST_STALL_MILLISECONDS: libc::c_int = 5000;

struct Stream(File);

/// Opens a pipe or a device. This fails if a pipe gets no reader within a second, and a write fails
/// if its reader stops reading.
pub fn open_stream(path: &Path) -> io::Result<impl Write> {
    let open = || File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path);
    let is_pipe = path.metadata()?.file_type().is_fifo();
    let mut opened = Err(io::Error::other("nothing reads from that pipe"));
    wait_until(|| match open() {
        Err(cause) if is_pipe && cause.raw_os_error() == Some(libc::ENXIO) => false,
        outcome => {
            opened = outcome;
            true
        }
    });
    opened.map(Stream)
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let mut stream =
                libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
            // SAFETY: `stream` is one valid entry.
            if unsafe { libc::poll(&mut stream, 1, LONGEST_STALL_MILLISECONDS) } == 0 {
                return Err(io::Error::other("its reader has stopped reading"));
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
