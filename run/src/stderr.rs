//! Writes to standard error, whatever the host is doing with it.

use std::fmt::Display;

use stackspy_process::{ProcessLock, gate, os};
use stackspy_report::text;

/// Writes to stderr in one piece, past libtest's capture and without std's lock, which the host
/// may hold for good.
pub fn print(text: &str) {
    static WRITING: ProcessLock<()> = ProcessLock::new();
    let _locked = WRITING.lock();
    os::write_stderr(text.as_bytes());
}

/// Prints one line that starts with our name.
pub fn warn(message: impl Display) {
    let _own_work = gate::own_work();
    print(&format!("stackspy: {}\n", text::escape(&message.to_string())));
}
