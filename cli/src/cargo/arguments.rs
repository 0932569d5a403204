//! Parts the words after `cargo stackspy` into ours and Cargo's.

use std::ffi::OsString;

use clap::{CommandFactory, Parser};
use serde::{Deserialize, Serialize};

use crate::recording_options::RecordingOptions;

/// Profiles a package's programs, tests or benchmarks, with no change to it.
#[derive(Parser)]
#[command(
    name = "cargo-stackspy",
    bin_name = "cargo stackspy",
    version,
    override_usage = "cargo stackspy run|test|bench [OPTIONS] [CARGO'S ARGUMENTS] [-- THE PROGRAM'S]",
    after_help = "All other arguments go to Cargo, and so does --exclude beside --workspace."
)]
struct Ours {
    /// What Cargo is to do
    task: Task,
    #[command(flatten)]
    options: RecordingOptions,
}

/// The command of Cargo's that is profiled.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Task {
    /// Profiles a program, as `stackspy run` does
    Run,
    /// Profiles each test in a process of its own
    Test,
    /// Profiles each benchmark of criterion or divan, per iteration
    Bench,
}

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Test => "test",
            Self::Bench => "bench",
        }
    }
}

pub struct Arguments {
    pub task: Task,
    /// The task and our options.
    pub ours: Vec<OsString>,
    /// Cargo's arguments, up to any `--`.
    pub cargos: Vec<OsString>,
    /// The `--` and all that follows.
    pub programs: Vec<OsString>,
}

/// Reads the task and our options. It exits with a message if they are wrong, or ask for help.
pub fn parse(ours: &[OsString]) -> RecordingOptions {
    parse_all(ours).options
}

fn parse_all(ours: &[OsString]) -> Ours {
    Ours::parse_from(["cargo-stackspy".into()].iter().chain(ours))
}

impl Arguments {
    pub fn read(mut words: Vec<OsString>) -> Self {
        // Cargo passes the name that it was asked for.
        if words.first().is_some_and(|it| it == "stackspy") {
            words.remove(0);
        }
        let programs =
            words.split_off(words.iter().position(|it| it == "--").unwrap_or(words.len()));
        let is_for_workspace = words.iter().any(|it| it == "--workspace" || it == "--all");
        let known = Ours::command();
        let mut words = words.into_iter();
        let (mut ours, mut cargos) = (Vec::from_iter(words.next()), Vec::new());
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let long = text.strip_prefix("--").map(|rest| rest.split('=').next().unwrap_or(rest));
            let is_output = text.starts_with("-o");
            let option = known.get_arguments().find(|it| {
                it.get_long().is_some() && it.get_long() == long.or(is_output.then_some("output"))
            });
            match option {
                _ if text == "--help" || text == "-h" => ours.push(word),
                Some(option) if !(is_for_workspace && long == Some("exclude")) => {
                    let has_value = if is_output { text.len() > 2 } else { text.contains('=') };
                    ours.push(word);
                    if option.get_action().takes_values() && !has_value {
                        ours.extend(words.next());
                    }
                }
                _ => cargos.push(word),
            }
        }
        Self { task: parse_all(&ours).task, ours, cargos, programs }
    }

    pub fn options(&self) -> RecordingOptions {
        parse(&self.ours)
    }

    /// Whether Cargo is given a flag.
    pub fn has(&self, flag: &str) -> bool {
        self.cargos.iter().any(|word| word == flag)
    }

    /// The values that Cargo is given for an option.
    pub fn values_of(&self, option: &str) -> Vec<String> {
        let words = Vec::from_iter(self.cargos.iter().map(|word| word.to_string_lossy()));
        let value = |at: usize| match words[at].strip_prefix(option)? {
            "" => words.get(at + 1).map(|value| value.to_string()),
            rest => rest.strip_prefix('=').map(str::to_owned),
        };
        (0..words.len()).filter_map(value).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> [String; 3] {
        let Arguments { ours, cargos, programs, .. } =
            Arguments::read(line.split(' ').map(OsString::from).collect());
        [ours, cargos, programs].map(|words| words.join(" ".as_ref()).display().to_string())
    }

    #[test]
    fn our_options_may_stand_among_cargos() {
        assert_eq!(
            parts("stackspy test --release -o base -p app --limit=3 --cpu parse -- --limit 4"),
            ["test -o base --limit=3 --cpu", "--release -p app parse", "-- --limit 4"]
        );
        assert_eq!(parts("test -obase --exclude serde"), ["test -obase --exclude serde", "", ""]);
        assert_eq!(
            parts("test --exclude app --workspace"),
            ["test", "--exclude app --workspace", ""]
        );
    }
}
