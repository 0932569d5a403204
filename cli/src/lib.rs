//! The commands `stackspy` and `cargo stackspy`.
//!
//! This crate is plumbing: only what the commands take and print is stable.

mod folders;
mod inputs;
mod options;
mod output;
mod progress;
#[allow(dead_code, reason = "on other platforms, the options are only read")]
mod recording_options;
mod saved;

stackspy_process::if_malloc_can_be_tracked!({
    mod cargo;
    mod profiling;
} else {
    mod unsupported;
    use unsupported::{cargo, profiling};
});

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::options::Options;
use crate::output::{Outcome, warn};
use crate::recording_options::RecordingOptions;

/// Profiles a program as it is, and shows, converts, merges and compares saved profiles.
#[derive(Parser)]
#[command(
    name = "stackspy",
    version,
    after_help = "Exit status: 0, or 1 if --fail-over is exceeded, or 2 on an error. That of `run` is the program's."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profiles a dynamically linked program and its children, with no change to it
    Run {
        #[command(flatten)]
        options: RecordingOptions,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        program: Vec<OsString>,
    },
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
    /// Shows what grew and shrank, by site or function, or test by test
    Diff {
        /// The profile or the folder of tests before, or a file that is a difference
        old: PathBuf,
        /// The profile or the folder after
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

fn exit_code(outcome: Outcome) -> ExitCode {
    progress::end();
    outcome.unwrap_or_else(|error| {
        warn(&error.to_string());
        ExitCode::from(2)
    })
}

/// Runs `stackspy`.
pub fn stackspy() -> ExitCode {
    exit_code(match Arguments::parse().command {
        Command::Run { options, program } => profiling::run(&options, &program),
        Command::Show { files, output, options } => saved::show(&files, &output, &options),
        Command::Diff { old, new, fail_over, output, options } => {
            saved::diff(&old, new.as_deref(), fail_over, output.as_deref(), &options)
        }
    })
}

/// Runs `cargo stackspy`.
pub fn cargo_stackspy() -> ExitCode {
    exit_code(cargo::main(std::env::args_os().skip(1).collect()))
}
