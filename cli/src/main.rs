//! The `stackspy` command.

mod compare;
mod options;

use std::error::Error;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use stackspy_report::model::Recording;
use stackspy_report::settings::environment::Environment;
use stackspy_report::{Merger, Profile, text};

use crate::options::Options;

/// Shows, converts, merges and compares the profiles that stackspy saves.
#[derive(Parser)]
#[command(
    name = "stackspy",
    version,
    after_help = "Exit status: 0, or 1 if --fail-over is exceeded, or 2 on an error."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Merges profiles of one kind, and prints or converts them
    Show {
        /// Saved .json profiles, or folded stacks from any tool
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Writes this file instead: .txt, .json, .folded, .pb.gz, .html, .svg or .lcov
        #[arg(short, long, value_name = "OUT")]
        output: Vec<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Shows what grew and shrank, by function
    Diff {
        /// The profile before
        old: PathBuf,
        /// The profile after
        new: PathBuf,
        /// Fails if a total has grown by more than this, such as 5%
        #[arg(long, value_name = "PERCENT", value_parser = options::percent)]
        fail_over: Option<f64>,
        #[command(flatten)]
        options: Options,
    },
}

fn load(path: &Path) -> Result<Recording, Box<dyn Error>> {
    Ok(Recording::from_profile(Profile::load(path)?))
}

fn merge(first: &Path, others: &[PathBuf]) -> Result<Recording, Box<dyn Error>> {
    if others.is_empty() {
        return load(first);
    }
    let mut merger = Merger::new(load(first)?);
    for path in others {
        merger
            .add(load(path)?)
            .map_err(|cause| format!("cannot merge {}: {cause}", path.display()))?;
    }
    Ok(merger.finish())
}

fn print(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        // The reader has seen enough.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

fn warn(message: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(std::io::stderr(), "stackspy: {}", text::escape(message));
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    let (environment, complaints) = Environment::parse(std::env::vars_os());
    complaints.iter().for_each(|complaint| warn(complaint));
    let colour = std::io::stdout().is_terminal() && !environment.no_colour;
    match command {
        Command::Show { files, output, options } => {
            let recording = options.apply(merge(&files[0], &files[1..])?, &environment)?;
            if output.is_empty() {
                print(&text::render(&recording, colour))?;
            }
            let profile = recording.into_profile();
            output.iter().try_for_each(|path| profile.save(path))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Diff { old, new, fail_over, options } => {
            let [before, after] = [&old, &new].map(|path| options.apply(load(path)?, &environment));
            let comparison = compare::compare(before?, after?, colour).map_err(|cause| {
                format!("cannot compare {} with {}: {cause}", old.display(), new.display())
            })?;
            print(&comparison.text)?;
            let excesses =
                fail_over.map(|allowed| comparison.excesses(allowed)).unwrap_or_default();
            excesses.iter().for_each(|excess| warn(excess));
            Ok(if excesses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
    }
}

fn main() -> ExitCode {
    run(Arguments::parse().command).unwrap_or_else(|error| {
        warn(&error.to_string());
        ExitCode::from(2)
    })
}
