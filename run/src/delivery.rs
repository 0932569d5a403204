//! Sends reports where the environment says: to files, or else to stderr.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use stackspy_model::{Extent, Recording};
use stackspy_process::{ProcessLock, own_work};
use stackspy_report::{FileError, Format, text, write_output};

use crate::claims::{EarlierFiles, claim};
use crate::environment::environment;
use crate::file_names::FileNames;
use crate::stderr::{print, warn};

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

/// What this process has written so far.
#[derive(Default)]
struct Writes {
    /// How often all the process's outputs have been written.
    count: u64,
    /// For the names that each of the process's outputs has asked for, those that it got.
    claimed: HashMap<FileNames, FileNames>,
}

static WRITES: ProcessLock<Writes> = ProcessLock::new();

/// Ends one write of all the process's outputs.
pub fn count_write() {
    WRITES.lock().count += 1;
}

/// Writes the recording to every output file that suits it, or prints it if none was written.
pub fn deliver(recording: &Recording) {
    deliver_after(recording, || {});
}

/// Does what [`deliver`] does, and calls `before_printing` once the files and the text are made.
pub fn deliver_after(recording: &Recording, before_printing: impl FnOnce()) {
    own_work(|| {
        let saved = save(recording);
        let report = (!saved.is_written).then(|| text::render(recording, wants_colour()));
        before_printing();
        saved.announce_or(|| print(&(report.unwrap_or_default() + "\n")));
    });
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
        let wanted = FileNames::new(pattern, kind, scope);
        match save_output(wanted, scope.is_none(), |out| write(format, out)) {
            Ok(path) => {
                saved.is_written = true;
                saved.messages.push(format!("wrote {}", path.display()));
            }
            Err(error) => saved.messages.push(error.to_string()),
        }
    }
    saved
}

fn save_output(
    wanted: FileNames,
    is_of_process: bool,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<PathBuf, FileError> {
    let (number, mut claimed) = {
        let writes = WRITES.lock();
        (writes.count + 1, writes.claimed.get(&wanted).cloned())
    };
    let is_series = is_of_process && wanted.are_numbered();
    // The files of a program that writes while it runs may be all that tells why it was killed.
    let keeps_earlier = is_series || (is_of_process && environment().writes_while_running());
    let earlier = if keeps_earlier { EarlierFiles::Keep } else { EarlierFiles::Replace };
    let path = claimed.as_ref().unwrap_or(&wanted).numbered(number);
    let choose = |target: &Path| {
        let first = || {
            let names = if is_series { wanted.clone() } else { FileNames::just(target) };
            claim(&names, number, earlier)
        };
        claimed.get_or_insert_with(first).numbered(number)
    };
    let written = write_output(&path, fill, choose)?;
    if let Some(claimed) = claimed.filter(|_| is_of_process) {
        WRITES.lock().claimed.insert(wanted, claimed);
    }
    Ok(written)
}
