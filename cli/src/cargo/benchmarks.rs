//! Runs each benchmark of criterion or divan alone, for a known number of iterations.
//!
//! Allocations are those of one iteration, which both can be told to run, so they are the same in every
//! run. Time needs many iterations, and a run of its own.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use serde::Deserialize;
use stackspy_model::internals::EntryInternals;
use stackspy_model::{Kind, Origin, Owner, Recording, StackTraceEntry, path};
use stackspy_report::{Label, label_of_function};

use super::suite::{Case, Ran, Suite};
use crate::output::{Outcome, print};

/// How long a benchmark is sampled for, at least.
const SAMPLED_TIME: Duration = Duration::from_millis(500);

/// A run, with its iterations.
type Counted = (Ran, u64);

pub fn of_criterion(suite: &Suite, arguments: &[OsString]) -> Outcome {
    // The user's own baselines stay as they are.
    let home = tempfile::tempdir()?;
    let command = |arguments: &[OsString]| {
        let mut command = suite.command(arguments);
        command.env("CRITERION_HOME", home.path());
        command
    };
    let mut list = command(arguments);
    list.arg("--list");
    let only = |name: &str| {
        let mut command = command(&[]);
        command.args(["--bench", "--noplot", &exactly(name)]);
        command
    };
    let timed = |name: &str, kinds: &[Kind]| {
        let mut command = only(name);
        command.args(["--warm-up-time=0.1", "--sample-size=10", "--nresamples=1001"]);
        command.arg(format!("--measurement-time={}", SAMPLED_TIME.as_secs_f64()));
        let own_home = tempfile::tempdir_in(&home)?;
        // Only with this variable does criterion tell the iterations of its warm-up.
        command.env("CRITERION_DEBUG", "1").env("CRITERION_HOME", own_home.path());
        let ran = suite.run(command, kinds)?;
        let warm_up = ran
            .printed
            .lines()
            .find_map(|it| it.strip_prefix("Completed ")?.split(' ').next()?.parse::<u64>().ok());
        let iterations = warm_up
            .zip(measured_iterations(own_home.path()))
            .map_or(0, |(first, then)| first + then);
        Ok((ran, iterations))
    };
    let lines = SourceLines::default();
    run_each(suite, suite.list(list, ": benchmark")?, only, timed, |stack| {
        is_in_criterions_loop(stack, &lines)
    })
}

pub fn of_divan(suite: &Suite, arguments: &[OsString]) -> Outcome {
    let mut list = suite.command(arguments);
    // Divan lists its benchmarks one to a line only for nextest.
    list.args(["--list", "--format=terse"]).env("NEXTEST", "1");
    let only = |name: &str| {
        let mut command = suite.command(&[]);
        command.args(["--bench", "--include-ignored", "--threads=1", &exactly(name)]);
        command
    };
    let timed = |name: &str, kinds: &[Kind]| {
        // Divan keeps the inputs and outputs of a whole sample.
        const MOST_IN_SAMPLE: u64 = 1000;
        let mut iterations = 1u64;
        loop {
            let (mut command, size, began) =
                (only(name), iterations.min(MOST_IN_SAMPLE), Instant::now());
            command.args([
                format!("--sample-size={size}"),
                format!("--sample-count={}", iterations / size),
            ]);
            command.args(["--min-time=0", "--max-time=1000000"]);
            let ran = suite.run(command, kinds)?;
            if !ran.status.success() || began.elapsed() >= SAMPLED_TIME || iterations >= 1 << 31 {
                return Ok((ran, iterations));
            }
            iterations *= 10;
        }
    };
    let lines = SourceLines::default();
    run_each(suite, suite.list(list, ": benchmark")?, only, timed, |stack| {
        is_in_divans_loop(stack, &lines)
    })
}

/// A regular expression that only this name matches.
fn exactly(name: &str) -> String {
    let escaped =
        |c: char| if r"\.+*?()|[]{}^$".contains(c) { format!("\\{c}") } else { c.to_string() };
    format!("^{}$", String::from_iter(name.chars().map(escaped)))
}

fn run_each(
    suite: &Suite,
    names: Vec<String>,
    only: impl Fn(&str) -> Command,
    timed: impl Fn(&str, &[Kind]) -> Outcome<Counted>,
    counts: impl Fn(&[&StackTraceEntry]) -> bool,
) -> Outcome {
    let (memory, time): (Vec<Kind>, Vec<Kind>) =
        suite.settings.kinds.iter().partition(|it| it.is_memory());
    let (mut cases, mut has_failed) = (Vec::new(), false);
    for name in names {
        let mut runs = Vec::new();
        if !memory.is_empty() {
            let mut once = only(&name);
            once.arg("--test");
            runs.push((suite.run(once, &memory)?, 1));
        }
        if !time.is_empty() {
            runs.push(timed(&name, &time)?);
        }
        if let Some((Ran { status, printed, .. }, _)) =
            runs.iter().find(|(ran, count)| !ran.status.success() || *count == 0)
        {
            print(&format!("benchmark {name} ... FAILED, {status}\n{}\n", printed.trim()))?;
            has_failed = true;
            continue;
        }
        print(&format!("benchmark {name} ... ok\n"))?;
        cases.push(Case {
            name: Some(name),
            recordings: runs.into_iter().flat_map(per_iteration).collect(),
        });
    }
    suite.save(cases, |stack| counts(stack) && !is_first_use(stack))?;
    Ok(if has_failed { ExitCode::from(101) } else { ExitCode::SUCCESS })
}

fn per_iteration((mut ran, iterations): Counted) -> Vec<Recording> {
    ran.recordings.iter_mut().for_each(|it| it.facts.iterations = NonZeroU64::new(iterations));
    ran.recordings
}

/// The iterations in the samples that criterion has saved somewhere in this folder.
fn measured_iterations(folder: &Path) -> Option<u64> {
    #[derive(Deserialize)]
    struct Samples {
        iters: Vec<f64>,
    }
    match std::fs::read(folder.join("new/sample.json")) {
        Ok(bytes) => {
            Some(serde_json::from_slice::<Samples>(&bytes).ok()?.iters.iter().sum::<f64>() as u64)
        }
        Err(_) => {
            folder.read_dir().ok()?.flatten().find_map(|entry| measured_iterations(&entry.path()))
        }
    }
}

/// Whether a stack fills a lazy static or a thread-local, which only the first iteration does.
fn is_first_use(stack: &[&StackTraceEntry]) -> bool {
    stack.iter().any(|frame| label_of_function(frame.name()) == Some(Label::OneTime))
}

fn is_of_crate(frame: &StackTraceEntry, name: &str) -> bool {
    matches!(frame.data().owner(), Owner::Dependency(package) if package.contains(name))
}

/// Whether the framework called the user's code for a stack, or else whether the user's code runs on a
/// thread that the framework knows nothing of.
fn is_users_work(
    stack: &[&StackTraceEntry],
    framework: &str,
    is_loop: impl Fn(&StackTraceEntry) -> bool,
) -> bool {
    let is_frameworks = |frame: &&StackTraceEntry| is_of_crate(frame, framework);
    let is_on_main = stack.iter().any(|frame| frame.name() == "main" || frame.name() == "_start");
    if !is_on_main && !stack.iter().any(is_frameworks) {
        return stack.iter().any(|frame| frame.data().owner() == Owner::User);
    }
    stack.iter().any(|frame| is_loop(frame))
}

fn is_in_divans_loop(stack: &[&StackTraceEntry], lines: &SourceLines) -> bool {
    // These closures are all that stands between divan's loop and the function that it measures.
    is_users_work(stack, "divan", |frame| {
        let function = path::canonical(frame.name());
        let method =
            function.strip_suffix("::{{closure}}").map(path::last_segment).unwrap_or_default();
        function.starts_with("divan::")
            && method.starts_with("bench")
            && (method.ends_with("_values") || method.ends_with("_refs"))
            && lines.at(frame).is_none_or(|line| !line.contains("_drop()"))
    })
}

fn is_in_criterions_loop(stack: &[&StackTraceEntry], lines: &SourceLines) -> bool {
    let is_frameworks = |frame: &&&StackTraceEntry| is_of_crate(frame, "criterion");
    let is_loop = |frame: &StackTraceEntry| {
        let function = path::canonical(frame.name());
        function.contains("Bencher::iter") && is_of_crate(frame, "criterion")
    };
    // The loop calls the set-up and the routine alike, so only its source tells which a call is.
    let is_routine = |frame: &&StackTraceEntry| {
        !is_loop(frame) || lines.at(frame).is_none_or(|it| !it.contains("setup()"))
    };
    let is_loops_own = stack
        .iter()
        .find(|frame| frame.origin() != Origin::Library)
        .filter(is_frameworks)
        .is_some_and(|frame| {
            lines.at(frame).is_some_and(|line| !line.contains("routine") && !line.contains("drop("))
        });
    is_users_work(stack, "criterion", is_loop) && stack.iter().all(is_routine) && !is_loops_own
}

/// The lines of the source files that have been read.
#[derive(Default)]
struct SourceLines(RefCell<HashMap<String, Vec<String>>>);

impl SourceLines {
    /// The text of a frame's line.
    fn at(&self, frame: &StackTraceEntry) -> Option<String> {
        let section = frame.section()?;
        let read = || {
            std::fs::read_to_string(section.source())
                .unwrap_or_default()
                .lines()
                .map(str::to_owned)
                .collect()
        };
        let mut files = self.0.borrow_mut();
        files
            .entry(section.source().to_owned())
            .or_insert_with(read)
            .get(section.line().checked_sub(1)? as usize)
            .cloned()
    }
}
