//! Builds and starts the programs that are measured.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use stackspy_workloads::serve::RESULT;

#[derive(Clone, Copy, PartialEq)]
pub enum Build {
    Debug,
    Release,
    /// Optimised, with `debug = "limited"`.
    WithLines,
    FramePointers,
    LuaJit,
}

/// A command line.
#[derive(Clone)]
pub struct Program(Vec<OsString>);

impl Program {
    /// Builds a binary of the package in `folder`.
    pub fn build(folder: &str, binary: &str, build: Build) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut target = root.join("target");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--ignore-rust-version", "--bin", binary]);
        cargo.args((build != Build::Debug).then_some("--release"));
        if build == Build::LuaJit {
            cargo.args(["--no-default-features", "--features=luajit"]);
        }
        if build == Build::FramePointers {
            target.push("frame-pointers");
            cargo.env("RUSTFLAGS", "-Cforce-frame-pointers=yes");
        }
        if build == Build::WithLines {
            target.push("with-lines");
            cargo.env("CARGO_PROFILE_RELEASE_DEBUG", "limited");
        }
        cargo.arg("--target-dir").arg(&target).current_dir(root.join(folder));
        assert!(cargo.status().unwrap().success(), "cannot build {binary}");
        let path: PathBuf = target.join(if build == Build::Debug { "debug" } else { "release" });
        Self::at(path.join(binary))
    }

    pub fn at(path: PathBuf) -> Self {
        Self(vec![path.into()])
    }

    pub fn path(&self) -> &str {
        self.0[0].to_str().unwrap()
    }

    /// The size of the program's file.
    pub fn file_bytes(&self) -> u64 {
        std::fs::metadata(&self.0[0]).unwrap().len()
    }

    pub fn with(&self, arguments: &[&str]) -> Self {
        Self(self.0.iter().cloned().chain(arguments.iter().map(OsString::from)).collect())
    }

    pub fn under(&self, wrapper: &[&str]) -> Self {
        Self(wrapper.iter().map(OsString::from).chain(self.0.iter().cloned()).collect())
    }

    /// The program on one CPU, so that both sides of a pair meet the same noise, and helper threads
    /// count.
    pub fn pinned(&self) -> Self {
        self.under(&["taskset", "--cpu-list", "0"])
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    /// Runs the program to its end, and returns the numbers on its result lines.
    pub fn results(&self) -> Vec<f64> {
        let output = self.command().stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "{:?} failed", self.0);
        let text = String::from_utf8_lossy(&output.stdout);
        let numbers = text.lines().filter_map(|line| line.strip_prefix(RESULT));
        numbers.flat_map(str::split_whitespace).map(|number| number.parse().unwrap()).collect()
    }

    /// The median of the program's first result over several runs.
    pub fn typical_result(&self) -> f64 {
        crate::median::Median::of((0..7).map(|_| self.results()[0]).collect()).value
    }

    /// The instructions of one round after the first, as callgrind counts them.
    pub fn instructions_per_round(&self) -> f64 {
        let [one, three] = [1, 3].map(|rounds| {
            let wrapper = ["valgrind", "--tool=callgrind", "--callgrind-out-file=/dev/null"];
            let mut child = self.under(&wrapper).command().stderr(Stdio::piped()).spawn();
            let child_input = child.as_mut().expect("valgrind is needed").stdin.take();
            child_input.unwrap().write_all("\n".repeat(rounds).as_bytes()).unwrap();
            let log = String::from_utf8(child.unwrap().wait_with_output().unwrap().stderr).unwrap();
            let (_, count) = log.split_once("Collected : ").expect(&log);
            count.lines().next().unwrap().parse::<f64>().unwrap()
        });
        (three - one) / 2.0
    }
}
