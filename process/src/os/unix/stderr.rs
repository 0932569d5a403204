//! Raw output to descriptor 2.

use super::without_write_signals;

/// Writes all of `bytes`, or as much as the descriptor takes.
pub fn write_stderr(mut bytes: &[u8]) {
    if let Some(send) = crate::preloaded::stderr() {
        return send(bytes);
    }
    if is_some_other_file() {
        return;
    }
    without_write_signals(|| {
        while !bytes.is_empty() {
            // SAFETY: `bytes` is valid for its length.
            let written = unsafe { libc::write(2, bytes.as_ptr().cast(), bytes.len()) };
            match (usize::try_from(written), std::io::Error::last_os_error().raw_os_error()) {
                (Ok(written @ 1..), _) => bytes = &bytes[written..],
                (Err(_), Some(libc::EINTR)) => {}
                _ => break,
            }
        }
    });
}

/// Whether the host has closed stderr, and its number has gone to the next file that it opened.
/// A descriptor that was inherited or redirected does not close on `exec`.
fn is_some_other_file() -> bool {
    // SAFETY: Neither call takes a pointer.
    unsafe { libc::fcntl(2, libc::F_GETFD) & libc::FD_CLOEXEC != 0 && libc::isatty(2) == 0 }
}

/// The width of the terminal, if stderr is one.
pub fn stderr_columns() -> Option<usize> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: This request fills a `winsize`, or fails and leaves it alone.
    unsafe { libc::ioctl(2, libc::TIOCGWINSZ, &mut size) };
    Some(usize::from(size.ws_col)).filter(|&columns| columns > 0)
}
