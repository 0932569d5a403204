//! What the command tells itself as Cargo's runner.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stackspy_model::Build;

use super::arguments::Task;

const FILE: &str = "job";

/// A program with tests or benchmarks that Cargo has built.
#[derive(Serialize, Deserialize)]
pub struct Artifact {
    pub path: PathBuf,
    /// What follows the package in the names of its tests; empty for the library's.
    pub target: String,
    pub build: Build,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub task: Task,
    /// The task and our options, as they were typed.
    pub options: Vec<OsString>,
    pub artifacts: Vec<Artifact>,
    /// The runner that Cargo would have used, with its arguments.
    pub users_runner: Vec<OsString>,
    /// The variable that makes us the runner, and the value that it had.
    pub runner_variable: (String, Option<OsString>),
    /// Where the user has run the command.
    pub working_folder: PathBuf,
    /// The folder that Cargo builds into.
    pub target_folder: PathBuf,
    /// The folder with this job's file, which also gets the profile of each test.
    pub folder: PathBuf,
}

impl Job {
    pub fn write(&self) -> io::Result<()> {
        std::fs::write(self.folder.join(FILE), serde_json::to_vec(self)?)
    }

    pub fn read(folder: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&std::fs::read(folder.join(FILE))?)?)
    }

    /// The words that run a program as Cargo would have.
    pub fn words(&self, program: &Path, arguments: &[OsString]) -> Vec<OsString> {
        [&self.users_runner[..], &[program.into()], arguments].concat()
    }
}
