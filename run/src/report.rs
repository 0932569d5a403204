//! One report of the process-wide run.

use std::fmt::Display;
use std::io::Write;

use stackspy_model::Recording;
use stackspy_report::Format;

use crate::delivery::{self, Saved};
use crate::stderr;

/// What an instrument has to say.
pub enum Report {
    /// Stacks with their weights.
    Profile(Box<Recording>),
    /// A report that exists only as text.
    Log {
        /// The log's word in file names.
        kind: &'static str,
        /// The text, which is laid out each time that it is printed or saved.
        text: Box<dyn Display + Send>,
    },
}

impl From<Recording> for Report {
    fn from(recording: Recording) -> Self {
        Self::Profile(Box::new(recording))
    }
}

impl Report {
    pub(crate) fn save(&self) -> Saved {
        match self {
            Self::Profile(recording) => delivery::save(recording),
            Self::Log { kind, text } => {
                let write = |_, out: &mut dyn Write| write!(out, "{text}");
                delivery::save_outputs(kind, None, |format| format == Format::Text, write)
            }
        }
    }

    pub(crate) fn print(&self) {
        match self {
            Self::Profile(recording) => delivery::print_report(recording),
            Self::Log { text, .. } => stderr::print(&text.to_string()),
        }
    }

    /// Writes the report to every output file that suits it, or prints it if none was written.
    pub(crate) fn deliver(&self) {
        self.save().announce_or(|| self.print());
    }
}
