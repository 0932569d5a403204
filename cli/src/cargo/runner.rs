//! What the command does when Cargo calls it with a program to run.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::arguments::{self, Task};
use super::job::Job;
use super::suite::Suite;
use super::{benchmarks, libtest};
use crate::output::Outcome;
use crate::profiling::Launch;
use crate::profiling::executable::Framework;

pub fn run(job: &Job, program: &Path, arguments: &[OsString]) -> Outcome {
    // A program may run Cargo itself, which must not come back to us.
    // SAFETY: The command has no other thread yet.
    unsafe {
        match &job.runner_variable {
            (name, Some(users)) => std::env::set_var(name, users),
            (name, None) => std::env::remove_var(name),
        }
    }
    let (options, words) = (arguments::parse(&job.options), job.words(program, arguments));
    if job.task == Task::Run {
        let only_within = Some(job.target_folder.clone());
        return Launch { words: &words, program: program.as_ref(), only_within }.run(&options);
    }
    let unprofiled = || {
        let cause = Command::new(&words[0]).args(&words[1..]).exec();
        Err(format!("cannot run {}: {cause}", words[0].display()).into())
    };
    let only_asks = arguments.iter().any(|it| it == "--list" || it == "--help" || it == "-h");
    // A doc test is no artifact of Cargo's.
    let Some(artifact) = job.artifacts.iter().find(|it| it.path == program).filter(|_| !only_asks)
    else {
        return unprofiled();
    };
    let suite = Suite::new(job, artifact, &options)?;
    match (job.task, suite.framework()) {
        (Task::Test, Some(Framework::Libtest)) => libtest::run(&suite, arguments),
        (Task::Bench, Some(Framework::Libtest)) => unprofiled(),
        (Task::Bench, Some(Framework::Criterion)) => benchmarks::of_criterion(&suite, arguments),
        (Task::Bench, Some(Framework::Divan)) => benchmarks::of_divan(&suite, arguments),
        _ => suite.run_whole(arguments),
    }
}
