//! Runs the command in the folder of the files of version 1.

use std::path::Path;
use std::process::Command;

pub fn stackspy(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stackspy"));
    command.env_clear().env("COLUMNS", "100").args(arguments);
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/version-1"));
    command
}

/// The exit status, then stdout and stderr.
pub fn run(arguments: &[&str]) -> (i32, String) {
    let output = stackspy(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[track_caller]
pub fn printed(arguments: &[&str]) -> String {
    let (status, text) = run(arguments);
    assert_eq!(status, 0, "{text}");
    text
}

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).map(|()| self.path(name)).unwrap()
    }
}
