//! Calls Cargo so that it builds with lines and symbols, apart from the user's own builds.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

use serde::Deserialize;
use stackspy_model::Build as BuildKind;

use super::arguments::{Arguments, Task};
use super::job::Artifact;
use crate::output::Outcome;

#[derive(Deserialize)]
struct Metadata {
    target_directory: PathBuf,
}

/// A line of Cargo's JSON that tells of a program.
#[derive(Deserialize)]
struct Message {
    executable: PathBuf,
    target: Target,
    profile: Profile,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

#[derive(Deserialize)]
struct Profile {
    debug_assertions: bool,
}

fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

fn cannot_run(cause: std::io::Error) -> String {
    format!("cannot run cargo: {cause}")
}

pub struct Build<'a> {
    arguments: &'a Arguments,
    folder: PathBuf,
}

impl<'a> Build<'a> {
    pub fn new(arguments: &'a Arguments) -> Outcome<Self> {
        let users = match arguments.values_of("--target-dir").pop() {
            Some(folder) => std::path::absolute(folder)?,
            None => {
                let mut command = cargo();
                command.args(["metadata", "--no-deps", "--format-version=1"]);
                for option in ["--manifest-path", "--config"] {
                    command.args(
                        arguments.values_of(option).iter().map(|value| format!("{option}={value}")),
                    );
                }
                let output = command.stderr(Stdio::inherit()).output().map_err(cannot_run)?;
                let metadata = serde_json::from_slice::<Metadata>(&output.stdout);
                metadata.map_err(|_| "Cargo cannot read the package")?.target_directory
            }
        };
        Ok(Self { arguments, folder: users.join("stackspy") })
    }

    /// The folder that Cargo builds into, as the kernel will tell the paths of programs.
    pub fn target_folder(&self) -> Outcome<PathBuf> {
        std::fs::create_dir_all(&self.folder)?;
        Ok(self.folder.canonicalize()?)
    }

    fn profile(&self) -> String {
        let usual = match self.arguments.task {
            _ if self.arguments.has("--release") || self.arguments.has("-r") => "release",
            Task::Run => "dev",
            task => task.name(),
        };
        self.arguments.values_of("--profile").pop().unwrap_or_else(|| usual.to_owned())
    }

    /// Cargo's command with the user's arguments, and without those of the options in `dropped`.
    fn without(&self, dropped: &[&str]) -> Command {
        let mut command = cargo();
        command.arg(self.arguments.task.name());
        let mut words = self.arguments.cargos.iter();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            match text.split_once('=') {
                None if dropped.contains(&&*text) => _ = words.next(),
                Some((option, _)) if dropped.contains(&option) => {}
                _ => _ = command.arg(word),
            }
        }
        // JSON's strings are TOML's too.
        let (profile, folder) =
            (self.profile(), serde_json::Value::from(self.folder.to_string_lossy()));
        command.arg("--target-dir").arg(&self.folder);
        command.arg(format!("--config=build.build-dir={folder}"));
        command.arg(format!("--config=profile.{profile}.debug='limited'"));
        command.arg(format!("--config=profile.{profile}.strip='none'"));
        command
    }

    /// The command that builds and runs.
    pub fn command(&self) -> Command {
        let mut command = self.without(&["--target-dir"]);
        command.args(&self.arguments.programs);
        command
    }

    /// Builds the programs that have tests or benchmarks. The inner error is Cargo's, which has said why.
    pub fn test_programs(&self) -> Outcome<Result<Vec<Artifact>, ExitStatus>> {
        if self.arguments.task == Task::Run
            || self.arguments.has("--doc")
            || self.arguments.has("--no-run")
        {
            return Ok(Ok(Vec::new()));
        }
        let mut command = self.without(&["--target-dir", "--message-format"]);
        command.args(["--no-run", "--message-format=json-render-diagnostics"]);
        let output = command.stderr(Stdio::inherit()).output().map_err(cannot_run)?;
        if !output.status.success() {
            return Ok(Err(output.status));
        }
        let messages = output
            .stdout
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok());
        let artifact = |Message { executable, target: Target { name, kind }, profile }| Artifact {
            path: executable,
            target: match kind.first().map(String::as_str) {
                Some("test" | "bench") => format!("/{name}"),
                Some(kind @ ("bin" | "example")) => format!("/{kind}/{name}"),
                _ => String::new(),
            },
            build: if profile.debug_assertions { BuildKind::Debug } else { BuildKind::Release },
        };
        Ok(Ok(messages.map(artifact).collect()))
    }

    /// The variable that names Cargo's runner, and the runner that the user has set, with its arguments.
    pub fn runner(&self) -> Outcome<(String, Vec<OsString>)> {
        let config = cargo_config2::Config::load()?;
        let [target] = &config.build_target_for_config(self.arguments.values_of("--target"))?[..]
        else {
            return Err("cargo stackspy builds for one target at a time".into());
        };
        let variable = format!(
            "CARGO_TARGET_{}_RUNNER",
            target.triple().to_uppercase().replace(['-', '.'], "_")
        );
        let words =
            |runner: cargo_config2::PathAndArgs| [vec![runner.path.into()], runner.args].concat();
        Ok((variable, config.runner(target)?.map(words).unwrap_or_default()))
    }
}
