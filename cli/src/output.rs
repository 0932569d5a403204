//! What the commands print, and how they fail.

use std::error::Error;
use std::io::{ErrorKind, IsTerminal, Write};

use stackspy_report::text;
use stackspy_run::Environment;

use crate::progress;

/// What a step of a command gives, or why it failed.
pub type Outcome<T = std::process::ExitCode> = Result<T, Box<dyn Error>>;

pub fn print(text: &str) -> std::io::Result<()> {
    progress::end();
    match std::io::stdout().write_all(text.as_bytes()) {
        // The reader has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn warn(message: &str) {
    progress::end();
    // There is nowhere left to report a failure to.
    let _ = writeln!(std::io::stderr(), "stackspy: {}", text::escape(message));
}

/// Whether what is [printed](print) gets colour.
pub fn wants_colour(environment: &Environment) -> bool {
    std::io::stdout().is_terminal() && !environment.no_colour
}
