//! Sends reports where the environment says: to files, or else to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use stackspy_process::{ProcessLock, gate, os, own_work};

use crate::model::{Extent, Recording};
use crate::settings::startup::{self, environment};
use crate::{Format, text, write_unclaimed};

/// Writes to stderr in one piece, past libtest's capture and without std's lock, which the host
/// may hold for good.
pub fn print(text: &str) {
    static TURN: ProcessLock<()> = ProcessLock::new();
    let _turn = TURN.lock();
    os::write_stderr(text.as_bytes());
}

/// Prints one line that starts with our name.
pub fn warn(message: impl Display) {
    let _paused = gate::pause();
    print(&format!("stackspy: {}\n", text::escape(&message.to_string())));
}

/// Whether reports on stderr get colour.
pub fn wants_colour() -> bool {
    io::stderr().is_terminal() && !environment().no_colour
}

/// Writes the recording to every output file that suits it, or prints it if none was written.
pub fn deliver(recording: &Recording) {
    let facts = &recording.facts;
    let scope = (facts.extent != Extent::Process).then_some(facts.name.as_str());
    let write = |format: Format, out: &mut dyn Write| format.write(recording, out);
    own_work(|| {
        if !write_outputs(facts.kind.name(), scope, |format| format.suits(facts.kind), write) {
            print(&(text::render(recording, wants_colour()) + "\n"));
        }
    });
}

/// Writes each output file whose format `suits`, and says where. Returns whether any was written.
pub fn write_outputs(
    kind: &str,
    scope: Option<&str>,
    suits: impl Fn(Format) -> bool,
    write: impl Fn(Format, &mut dyn Write) -> io::Result<()>,
) -> bool {
    let mut any_written = false;
    for pattern in &environment().outputs {
        let Some(format) = Format::of(pattern).filter(|&format| suits(format)) else { continue };
        let run_began = os::run_began().unwrap_or_else(startup::started);
        let path = startup::folder().join(file_name(pattern, kind, scope));
        match write_unclaimed(&path, run_began, |out| write(format, out)) {
            Ok(path) => {
                warn(format_args!("wrote {}", path.display()));
                any_written = true;
            }
            Err(error) => warn(error),
        }
    }
    any_written
}

/// Fills in `%p` and `%k`, and adds what else is needed to tell this run's reports apart.
fn file_name(pattern: &Path, kind: &str, scope: Option<&str>) -> PathBuf {
    let pattern = pattern.to_string_lossy();
    let filled = pattern.replace("%p", &std::process::id().to_string()).replace("%k", kind);
    let path = PathBuf::from(filled);
    let Some((stem, extension, _)) = Format::split(&path) else { return path };
    let mut name = stem.to_owned();
    if let Some(scope) = scope {
        name.push('.');
        let safe = |c: char| if c.is_alphanumeric() || c == '-' { c } else { '_' };
        name.extend(scope.chars().take(48).map(safe));
    }
    if environment().modes.len() > 1 && !pattern.contains("%k") {
        name = format!("{name}.{kind}");
    }
    path.with_file_name(name + extension)
}
