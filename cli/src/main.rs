//! The `stackspy` command.

mod inputs;
mod options;

use std::error::Error;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use stackspy_model::Recording;
use stackspy_report::{Loaded, ProfileContents, save_difference, text};
use stackspy_run::Environment;

use crate::inputs::Inputs;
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
        /// Saved .json profiles, or pprof files or folded stacks from any tool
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
        /// The profile before, or folded stacks with both weights on each line
        old: PathBuf,
        /// The profile after
        new: Option<PathBuf>,
        /// Fails if a total has grown by more than this, such as 5%
        #[arg(long, value_name = "PERCENT", value_parser = options::percent)]
        fail_over: Option<f64>,
        /// Also writes this .html page, coloured by what grew and what shrank
        #[arg(short, long, value_name = "PAGE", value_parser = options::page)]
        output: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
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

/// Prints what changed, and gives the exit status.
fn diff(
    old: Recording,
    new: Recording,
    fail_over: Option<f64>,
    colour: bool,
) -> Result<ExitCode, Box<dyn Error>> {
    let comparison = stackspy_report::compare(old, new, colour);
    print(&comparison.text)?;
    let excesses = fail_over.map(|allowed| comparison.excesses(allowed)).unwrap_or_default();
    excesses.iter().for_each(|excess| warn(excess));
    Ok(if excesses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    let (environment, complaints) = Environment::parse(std::env::vars_os());
    complaints.iter().for_each(|complaint| warn(complaint));
    let colour = std::io::stdout().is_terminal() && !environment.no_colour;
    match command {
        Command::Show { files, output, options } => {
            let mut inputs = Inputs::new(&options)?;
            let Loaded { recording, earlier } = inputs.merge(&files[0], &files[1..])?;
            inputs.finish()?;
            let recording = options.choices().apply(recording, &environment)?;
            match earlier {
                Some(old) if output.is_empty() => {
                    return diff(
                        options.choices().apply(old, &environment)?,
                        recording,
                        None,
                        colour,
                    );
                }
                Some(_) => warn("the file has two weights on each line; writing the second"),
                None if output.is_empty() => print(&text::render(&recording, colour))?,
                None => {}
            }
            let profile = recording.into_profile();
            output.iter().try_for_each(|path| profile.save(path))?;
            Ok(ExitCode::SUCCESS)
        }
        Command::Diff { old, new, fail_over, output, options } => {
            let mut inputs = Inputs::new(&options)?;
            let (before, after) = match &new {
                Some(new) => inputs.pair(&old, new)?,
                None => {
                    let Loaded { recording, earlier } = inputs.load(&old)?;
                    let alone = || {
                        format!(
                            "{} holds one profile; give another to compare it with",
                            old.display()
                        )
                    };
                    (earlier.ok_or_else(alone)?, recording)
                }
            };
            inputs.finish()?;
            let before = options.choices().apply(before, &environment)?;
            let after = options.choices().apply(after, &environment)?;
            output.iter().try_for_each(|page| save_difference(&before, &after, page))?;
            diff(before, after, fail_over, colour)
        }
    }
}

fn main() -> ExitCode {
    run(Arguments::parse().command).unwrap_or_else(|error| {
        warn(&error.to_string());
        ExitCode::from(2)
    })
}
