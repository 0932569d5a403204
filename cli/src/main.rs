//! The `stackspy` command.

mod inputs;
mod options;

use std::error::Error;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use stackspy_report::{Format, Loaded, ProfileContents, save_difference, text};
use stackspy_run::{Choices, Environment, Output};

use crate::inputs::{Inputs, make_comparable};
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
    /// Shows what grew and shrank, by site or function
    Diff {
        /// The profile before, or a file that is a difference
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

/// What is to be done with the profiles that have been read.
struct Task {
    choices: Choices,
    environment: Environment,
    colour: bool,
}

impl Task {
    fn show(&self, loaded: Loaded, files: &[PathBuf]) -> Result<ExitCode, Box<dyn Error>> {
        let is_page = |path: &PathBuf| Format::of(path) == Some(Format::Html);
        match (loaded.earlier.is_some(), loaded.is_net_change, files) {
            (true, _, []) => return self.diff(loaded, None, None),
            (_, true, [page]) if is_page(page) => return self.diff(loaded, None, Some(page)),
            (_, true, _) => {
                return Err("the file has negative values, which only a page can hold".into());
            }
            (true, ..) => warn("the file has two weights on each line; writing the second"),
            (false, ..) => {}
        }
        let recording = self.choices.apply(loaded.recording, &self.environment)?;
        // A name of no format gets its message when it is saved.
        let formats = files.iter().map(|path| Format::of(path).unwrap_or(Format::Json));
        let formats = formats.chain(files.is_empty().then_some(Format::Text));
        self.choices.check(&[&recording], &Vec::from_iter(formats.map(Output::Of)))?;
        if files.is_empty() {
            print(&text::render(&recording, self.colour))?;
        }
        let profile = recording.into_profile();
        files.iter().try_for_each(|path| profile.save(path))?;
        Ok(ExitCode::SUCCESS)
    }

    /// Prints what changed, and gives the gate's exit status.
    fn diff(
        &self,
        loaded: Loaded,
        fail_over: Option<f64>,
        page: Option<&Path>,
    ) -> Result<ExitCode, Box<dyn Error>> {
        let mut old = self.choices.apply(loaded.earlier.unwrap_or_default(), &self.environment)?;
        let new = self.choices.apply(loaded.recording, &self.environment)?;
        let names = format!("{} with {}", old.facts.name, new.facts.name);
        make_comparable(&mut old, &new)
            .map_err(|cause| format!("cannot compare {names}: {cause}"))?;
        let outputs =
            [Output::Difference].into_iter().chain(page.map(|_| Output::Of(Format::Html)));
        self.choices.check(&[&old, &new], &Vec::from_iter(outputs))?;
        page.iter().try_for_each(|page| save_difference(&old, &new, page))?;
        let comparison = stackspy_report::compare([old, new], loaded.is_net_change, self.colour);
        print(&comparison.text)?;
        let Some(allowed) = fail_over else { return Ok(ExitCode::SUCCESS) };
        let excesses = comparison
            .excesses(allowed)
            .map_err(|cause| format!("--fail-over cannot judge: {cause}"))?;
        excesses.iter().for_each(|excess| warn(excess));
        Ok(if excesses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn run(command: Command) -> Result<ExitCode, Box<dyn Error>> {
    let (environment, complaints) = Environment::parse(std::env::vars_os());
    complaints.iter().for_each(|complaint| warn(complaint));
    let colour = std::io::stdout().is_terminal() && !environment.no_colour;
    let (Command::Show { options, .. } | Command::Diff { options, .. }) = &command;
    let (task, mut inputs) =
        (Task { choices: options.choices(), environment, colour }, Inputs::new(options)?);
    match &command {
        Command::Show { files, output, .. } => {
            let loaded = inputs.merge(&files[0], &files[1..])?;
            inputs.finish()?;
            task.show(loaded, output)
        }
        Command::Diff { old, new, fail_over, output, .. } => {
            let loaded = inputs.pair(old, new.as_deref())?;
            inputs.finish()?;
            task.diff(loaded, *fail_over, output.as_deref())
        }
    }
}

fn main() -> ExitCode {
    run(Arguments::parse().command).unwrap_or_else(|error| {
        warn(&error.to_string());
        ExitCode::from(2)
    })
}
