//! `cargo stackspy`: has Cargo build into a folder of our own, with lines and symbols, and run each
//! program through us.
//!
//! The command is Cargo's *runner*. So each program gets the environment and the working folder that
//! Cargo gives it, and neither Cargo nor the compiler loads our library.

mod arguments;
mod benchmarks;
mod build;
mod job;
mod libtest;
mod results;
mod runner;
mod suite;

use std::ffi::OsString;

use stackspy_model::Kind;
use stackspy_report::{FileError, FileErrorInternals};

use self::arguments::{Arguments, Task};
use self::build::Build;
use self::job::Job;
use crate::output::Outcome;
use crate::profiling::library;
use crate::profiling::settings::{Settings, complain_of_variables};
use crate::profiling::supervisor::{self, Supervisor};

/// The first argument of the command when Cargo calls it as its runner. The job's folder follows.
const AS_RUNNER: &str = "--as-runner";

pub fn main(words: Vec<OsString>) -> Outcome {
    if let [first, folder, program, arguments @ ..] = &words[..]
        && first == AS_RUNNER
    {
        return runner::run(&Job::read(folder.as_ref())?, program.as_ref(), arguments);
    }
    let arguments = Arguments::read(words);
    let options = arguments.options();
    complain_of_variables();
    let settings = match arguments.task {
        Task::Run => {
            let mut settings = Settings::new(&options, Kind::Live)?;
            settings.write_to(&options.output).map(|()| settings)?
        }
        task => suite::settings(task, &options)?,
    };
    let library = library::install()?;
    let build = Build::new(&arguments)?;
    let artifacts = match build.test_programs()? {
        Ok(artifacts) => artifacts,
        Err(status) => return Ok(supervisor::end_as(status)),
    };
    let scratch = tempfile::tempdir_in(library.parent().unwrap_or(&library))?;
    let (runner_variable, users_runner) = build.runner()?;
    let job = Job {
        task: arguments.task,
        options: arguments.ours.clone(),
        artifacts,
        users_runner,
        runner_variable: (runner_variable.clone(), std::env::var_os(&runner_variable)),
        working_folder: std::env::current_dir()?,
        target_folder: build.target_folder()?,
        folder: scratch.path().to_owned(),
    };
    job.write()?;
    // Cargo parts the variable at spaces, and the path of the command may have some.
    let link = job.folder.join("cargo-stackspy");
    std::os::unix::fs::symlink(std::env::current_exe()?, &link)
        .map_err(|cause| FileError::writing(&link, cause))?;
    let mut cargo = build.command();
    cargo.env(runner_variable, format!("{} {AS_RUNNER} {}", link.display(), job.folder.display()));
    let supervisor = Supervisor::new()?;
    let status = supervisor.wait(supervisor.spawn(&mut cargo)?);
    if arguments.task != Task::Run {
        supervisor::allow_interruption();
        results::deliver(&job, &settings, options.output.first().map(|it| it.as_path()), status)?;
    }
    // Dying of a signal would leave the folder behind.
    drop(scratch);
    Ok(supervisor::end_as(status))
}
