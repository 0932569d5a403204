//! Runs each test of a libtest program in a process of its own.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Origin, StackTraceEntry, path};
use stackspy_process::lock;

use super::suite::{Case, Ran, Suite};
use crate::output::{Outcome, print, warn};
use crate::progress;

/// The arguments that Cargo passes to the program, by what they are for.
#[derive(Default)]
struct Arguments {
    /// Those that choose tests by name.
    filters: Vec<OsString>,
    /// Those that each test's own process needs too.
    for_each: Vec<OsString>,
    /// `--ignored` or `--include-ignored`.
    runs_ignored: bool,
    threads: Option<NonZeroUsize>,
    is_quiet: bool,
    shows_output: bool,
}

impl Arguments {
    fn read(words: &[OsString]) -> Self {
        let threads = std::env::var("RUST_TEST_THREADS").ok().and_then(|it| it.parse().ok());
        let (mut arguments, mut words) = (Self { threads, ..Self::default() }, words.iter());
        while let Some(word) = words.next() {
            let text = word.to_string_lossy();
            let (option, attached) = text
                .split_once('=')
                .map_or((&*text, None), |(option, value)| (option, Some(value)));
            let mut value = || {
                attached.map(OsString::from).or_else(|| words.next().cloned()).unwrap_or_default()
            };
            match option {
                "--test-threads" => arguments.threads = value().to_string_lossy().parse().ok(),
                "--format" => arguments.is_quiet = value() == "terse",
                "--color" | "--logfile" => drop(value()),
                "--skip" => arguments.filters.extend(["--skip".into(), value()]),
                "-Z" => arguments.for_each.extend(["-Z".into(), value()]),
                "-q" | "--quiet" => arguments.is_quiet = true,
                "--nocapture" | "--no-capture" | "--show-output" => arguments.shows_output = true,
                _ if option != "--exact" && option.starts_with('-') => {
                    arguments.runs_ignored |= option.ends_with("-ignored");
                    arguments.for_each.push(word.clone());
                }
                _ => arguments.filters.push(word.clone()),
            }
        }
        arguments
    }
}

pub fn run(suite: &Suite, words: &[OsString]) -> Outcome {
    let (arguments, began) = (Arguments::read(words), Instant::now());
    let list = |more: &[&str]| {
        let mut command = suite.command(&[&arguments.for_each[..], &arguments.filters].concat());
        command.args(["--list", "--format=terse"]).args(more);
        suite.list(command, ": test")
    };
    let mut names = list(&[])?;
    let ignored =
        if arguments.runs_ignored || names.is_empty() { Vec::new() } else { list(&["--ignored"])? };
    names.retain(|name| !ignored.contains(name));
    print(&format!("\nrunning {} tests, each in a process of its own\n", names.len()))?;

    let (waiting, done) = (Mutex::new(names.iter()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(name) = { lock(&waiting).next() } {
            let mut command = suite.command(&arguments.for_each);
            // libtest's buffer for the output would count as the test's.
            command.args(["--exact", name, "--nocapture", "--test-threads=2"]);
            let ran =
                suite.run(command, &suite.settings.kinds).map_err(|cause| cause.to_string())?;
            let verdict = if ran.status.success() { "ok" } else { "FAILED" };
            let mut line = match arguments.is_quiet {
                true => String::new(),
                false => format!("test {name} ... {verdict}\n"),
            };
            if arguments.shows_output && ran.status.success() {
                line += &ran.printed;
            }
            match line.is_empty() {
                true => progress::step(format!(
                    "{} of {} tests done",
                    lock(&done).len() + 1,
                    names.len()
                )),
                false => print(&line).map_err(|cause| cause.to_string())?,
            }
            lock(&done).push((name, ran));
        }
        Ok::<(), String>(())
    };
    let threads = arguments
        .threads
        .or_else(|| std::thread::available_parallelism().ok())
        .map_or(1, NonZeroUsize::get);
    std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads.min(names.len())).map(|_| scope.spawn(work)));
        workers.into_iter().try_for_each(|worker| {
            worker.join().unwrap_or_else(|_| Err("a worker has failed".to_owned()))
        })
    })?;

    let mut done = std::mem::take(&mut *lock(&done));
    done.sort_by_key(|&(name, _)| name);
    let (passed, failed): (Vec<_>, Vec<_>) =
        done.into_iter().partition(|(_, ran)| ran.status.success());
    for (name, Ran { status, printed, .. }) in &failed {
        print(&format!("\n---- {name} FAILED, {status} ----\n{}\n", printed.trim()))?;
    }
    print(&format!(
        "\ntest result: {}. {} passed; {} failed; {} ignored; finished in {:.2}s\n\n",
        if failed.is_empty() { "ok" } else { "FAILED" },
        passed.len(),
        failed.len(),
        ignored.len(),
        began.elapsed().as_secs_f64()
    ))?;
    // What a failure allocates says nothing of the test, so only those that pass get a profile.
    let mut cases = Vec::new();
    for (name, Ran { recordings, .. }) in passed {
        if recordings.is_empty() {
            warn(&format!("{name} has no profile: its process ended without a report"));
        }
        cases.push(Case { name: Some(name.clone()), recordings });
    }
    suite.save(cases, |stack| !is_of_harness(stack))?;
    Ok(if failed.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(101) })
}

/// Whether a stack is libtest's own. The library leaves such allocations out, but not such samples.
fn is_of_harness(stack: &[&StackTraceEntry]) -> bool {
    let paths = stack
        .iter()
        .filter(|frame| frame.origin() == Origin::Library)
        .map(|frame| path::plain(frame.name()));
    let paths = Vec::from_iter(paths.filter(|path| path.starts_with("test::")));
    !paths.is_empty()
        && !paths.iter().any(|path| path.starts_with("test::__rust_begin_short_backtrace"))
}
