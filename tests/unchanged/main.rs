//! `stackspy run` and `cargo stackspy`, on programs that have nothing of stackspy's in them.
#![cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]

#[path = "../support/mod.rs"]
pub mod support;

mod allocators;
mod cargo;
mod counts;
mod polls;
mod processes;
mod progress;
mod services;
mod transparency;

use std::os::fd::{FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;

use stackspy::{Metric, Profile};
use support::{Outcome, build};
use tempfile::TempDir;

/// A folder to work in.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Compiles `tests/programs/habits.c` to this name.
    fn habits(&self, name: &str, flags: &[&str]) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/habits.c");
        support::run(self.command("cc").arg(source).args(flags).args(["-o", name])).succeeded();
    }

    fn with_habits() -> Self {
        let scratch = Self::new();
        scratch.habits("habits", &["-g"]);
        scratch
    }

    fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = support::command(program);
        support::reset_ignored_signals(command.current_dir(&self.0));
        command
    }

    /// The command with the words of a line, which are parted at spaces.
    fn stackspy(&self, line: &str) -> Command {
        let mut command = self.command(build::command());
        command.args(line.split(' '));
        command
    }

    fn run(&self, line: &str) -> Outcome {
        support::run(&mut self.stackspy(line))
    }

    /// Profiles a shell's script.
    fn run_script(&self, options: &str, script: &str) -> Outcome {
        support::run(self.stackspy(&format!("run {options} -- sh -c")).arg(script))
    }

    /// The allocations, bytes, peak and bytes alive of a saved profile.
    fn totals(&self, name: &str) -> [u64; 4] {
        let profile = Profile::load(self.path(name)).unwrap();
        [Metric::Allocations, Metric::Bytes, Metric::PeakBytes, Metric::LiveBytes]
            .map(|it| profile.total(it))
    }
}

/// A new terminal: the end that shows its output, and the end for a program.
fn terminal() -> [OwnedFd; 2] {
    let (mut outer, mut inner) = (0, 0);
    let (no_name, no_modes, no_size) = (std::ptr::null_mut(), std::ptr::null(), std::ptr::null());
    // SAFETY: Both places are valid, and the new descriptors have no other owner.
    unsafe {
        assert_eq!(libc::openpty(&mut outer, &mut inner, no_name, no_modes, no_size), 0);
        [outer, inner].map(|descriptor| OwnedFd::from_raw_fd(descriptor))
    }
}
