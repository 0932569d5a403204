//! Sends reports where the environment says: to files, or else to stderr.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use stackspy_model::{Extent, Recording};
use stackspy_process::{ProcessLock, os, own_work, startup};
use stackspy_report::{Format, text, write_unclaimed, write_whole};

use crate::environment::environment;
pub use crate::stderr::{print, warn};

/// Whether reports on stderr get colour.
pub fn wants_colour() -> bool {
    io::stderr().is_terminal() && !environment().no_colour
}

/// What came of writing the output files of one report.
#[derive(Default)]
pub struct Saved {
    /// Whether any file was written.
    pub is_written: bool,
    /// A line for the user about each file.
    pub messages: Vec<String>,
}

impl Saved {
    /// Prints the messages, and calls `print` if no file was written.
    pub fn announce_or(&self, print: impl FnOnce()) {
        self.messages.iter().for_each(warn);
        if !self.is_written {
            print();
        }
    }
}

/// The number of the present write of the process's outputs, for `%n`.
static WRITE_NUMBER: AtomicU64 = AtomicU64::new(1);
/// For each name that the process's outputs have asked for, the file that they got.
static CLAIMED: ProcessLock<HashMap<PathBuf, PathBuf>> = ProcessLock::new();

/// Ends one write of all the process's outputs.
pub fn count_write() {
    WRITE_NUMBER.fetch_add(1, Relaxed);
}

/// Writes the recording to every output file that suits it, or prints it if none was written.
pub fn deliver(recording: &Recording) {
    own_work(|| save(recording).announce_or(|| print_report(recording)));
}

/// Prints the recording.
pub fn print_report(recording: &Recording) {
    print(&(text::render(recording, wants_colour()) + "\n"));
}

/// Writes the recording to every output file that suits it, and prints nothing.
pub fn save(recording: &Recording) -> Saved {
    let facts = &recording.facts;
    let scope = (facts.extent != Extent::Process).then_some(facts.name.as_str());
    let write = |format: Format, out: &mut dyn Write| format.write(recording, out);
    save_outputs(facts.kind.name(), scope, |format| format.suits(facts.kind), write)
}

/// Writes each output file whose format `suits`, and prints nothing. A report of the whole process
/// has no scope, and replaces its own earlier file.
pub fn save_outputs(
    kind: &str,
    scope: Option<&str>,
    suits: impl Fn(Format) -> bool,
    write: impl Fn(Format, &mut dyn Write) -> io::Result<()>,
) -> Saved {
    let mut saved = Saved::default();
    for pattern in &environment().outputs {
        let Some(format) = Format::of(pattern).filter(|&format| suits(format)) else { continue };
        let wanted = startup::folder().join(file_name(pattern, kind, scope));
        let is_replaced = scope.is_none() && !pattern.to_string_lossy().contains("%n");
        let claimed = is_replaced.then(|| CLAIMED.lock().get(&wanted).cloned()).flatten();
        let fill = |out: &mut dyn Write| write(format, out);
        let written = match claimed {
            Some(path) => write_whole(&path, fill).map(|()| path),
            None => write_unclaimed(&wanted, os::run_began().unwrap_or_else(startup::time), fill),
        };
        match written {
            Ok(path) => {
                saved.is_written = true;
                saved.messages.push(format!("wrote {}", path.display()));
                if is_replaced {
                    CLAIMED.lock().insert(wanted, path);
                }
            }
            Err(error) => saved.messages.push(error.to_string()),
        }
    }
    saved
}

/// Fills in `%p`, `%k` and `%n`, and adds what else is needed to tell this run's reports apart.
fn file_name(pattern: &Path, kind: &str, scope: Option<&str>) -> PathBuf {
    let pattern = pattern.to_string_lossy();
    let filled = pattern
        .replace("%p", &std::process::id().to_string())
        .replace("%k", kind)
        .replace("%n", &WRITE_NUMBER.load(Relaxed).to_string());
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
