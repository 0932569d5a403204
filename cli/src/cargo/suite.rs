//! Runs one test program again and again, each time with a profile of its own.

use std::ffi::OsString;
use std::io::{Read, Seek};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::sync::Arc;

use stackspy_model::internals::EntryInternals;
use stackspy_model::{Extent, Kind, Origin, Recording, StackTraceEntry};
use stackspy_process::lock;
use stackspy_report::{Format, write_whole};
use stackspy_run::Output;

use super::arguments::Task;
use super::job::{Artifact, Job};
use crate::output::{Outcome, print};
use crate::profiling::executable::{Executable, Executables, Framework};
use crate::profiling::library;
use crate::profiling::session::{Session, Shared};
use crate::profiling::settings::Settings;
use crate::progress;
use crate::recording_options::RecordingOptions;

/// The settings for tests or benchmarks. It fails for an option that would have no effect on them.
pub fn settings(task: Task, options: &RecordingOptions) -> Outcome<Settings> {
    let mut settings =
        Settings::new(options, if task == Task::Bench { Kind::Alloc } else { Kind::Live })?;
    let choices = &settings.choices;
    let useless = [
        ("--every", options.every.is_some()),
        ("--signal", options.signal.is_some()),
        ("--serve", options.serve.is_some()),
        ("--from", choices.from.is_some()),
        ("--to", choices.to.is_some()),
        ("--label", !choices.label.is_empty()),
        ("--iterations", choices.iterations.is_some()),
        ("--symbols", !options.shown.symbols.is_empty()),
        ("a second -o", options.output.len() > 1),
    ];
    if let Some((option, _)) = useless.into_iter().find(|&(_, is_given)| is_given) {
        return Err(format!("{option} has no effect on `cargo stackspy {}`", task.name()).into());
    }
    if task == Task::Bench && settings.kinds.contains(&Kind::Live) {
        return Err("an iteration has no live heap of its own. Use --alloc".into());
    }
    if let Some(file) = options.output.first().filter(|it| it.is_file()) {
        return Err(format!(
            "cannot write to {}: it is a file, and -o names a folder here",
            file.display()
        )
        .into());
    }
    choices.check_in_advance(
        &settings.kinds,
        settings.environment.scans_heap,
        &[Output::Of(Format::Text)],
    )?;
    let writes_while_running = ["STACKSPY_EVERY", "STACKSPY_SIGNAL", "STACKSPY_SERVE"];
    settings.variables.retain(|(name, _)| !writes_while_running.contains(&name.as_str()));
    settings.environment.outputs.clear();
    settings.set("STACKSPY_EXACT_PEAK", "1");
    Ok(settings)
}

/// How one run of the program has ended.
pub struct Ran {
    pub status: ExitStatus,
    /// All that the program has printed.
    pub printed: String,
    /// The profiles, without names.
    pub recordings: Vec<Recording>,
}

/// The profiles of one test or benchmark.
pub struct Case {
    /// The name within the program; `None` for all of the program.
    pub name: Option<String>,
    pub recordings: Vec<Recording>,
}

pub struct Suite<'a> {
    job: &'a Job,
    artifact: &'a Artifact,
    executable: Arc<Executable>,
    shared: Arc<Shared>,
    pub settings: Settings,
}

impl<'a> Suite<'a> {
    pub fn new(job: &'a Job, artifact: &'a Artifact, options: &RecordingOptions) -> Outcome<Self> {
        let executables = Executables::of_tests();
        let executable = executables
            .get(&artifact.path)
            .ok_or_else(|| format!("cannot read {}", artifact.path.display()))?;
        let shared = Shared::new(library::install()?, executables, Some(job.target_folder.clone()));
        Ok(Self { job, artifact, executable, shared, settings: settings(job.task, options)? })
    }

    pub fn framework(&self) -> Option<Framework> {
        self.executable.framework
    }

    /// The program with these arguments, behind the user's runner.
    pub fn command(&self, arguments: &[OsString]) -> Command {
        let words = self.job.words(&self.artifact.path, arguments);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::null());
        command
    }

    /// Runs a command that lists tests, and returns the names on the lines that have this ending. This
    /// run also shows whether the program's heap can be seen, and fails if not.
    pub fn list(&self, command: Command, ending: &str) -> Outcome<Vec<String>> {
        let mut settings = self.settings.clone();
        settings.kinds.retain(|kind| kind.is_memory());
        settings.environment.scans_heap = false;
        settings.set("STACKSPY_SAMPLE_EVERY", "exact");
        let Ran { status, printed, recordings } =
            self.run_in(Session::open(&self.shared, &settings, false)?, command)?;
        if !status.success() {
            return Err(format!(
                "cannot list the tests of {}: {status}. {}",
                self.name(None),
                printed.trim()
            )
            .into());
        }
        if recordings.len() < settings.kinds.len() {
            let cause = self
                .executable
                .heap
                .objection()
                .unwrap_or_else(|| "it has not loaded stackspy's library".to_owned());
            return Err(format!("cannot profile {}: {cause}", self.name(None)).into());
        }
        Ok(printed
            .lines()
            .filter_map(|line| line.strip_suffix(ending))
            .map(str::to_owned)
            .collect())
    }

    /// Runs a command, and records these kinds of profile.
    pub fn run(&self, command: Command, kinds: &[Kind]) -> Outcome<Ran> {
        let settings = Settings { kinds: kinds.to_vec(), ..self.settings.clone() };
        self.run_in(Session::open(&self.shared, &settings, true)?, command)
    }

    fn run_in(&self, session: Arc<Session>, mut command: Command) -> Outcome<Ran> {
        // A pipe would stay open for as long as any child that the test has left behind.
        let mut output = tempfile::tempfile_in(&self.job.folder)?;
        session.enter(command.stdout(output.try_clone()?).stderr(output.try_clone()?));
        let status = command.status();
        session.close();
        let status = status
            .map_err(|cause| format!("cannot run {}: {cause}", command.get_program().display()))?;
        let mut printed = Vec::new();
        output.rewind().and_then(|()| output.read_to_end(&mut printed))?;
        let processes = lock(&session.processes);
        processes.gaps().iter().for_each(|gap| self.shared.warn_once(gap));
        let recordings =
            session.settings.kinds.iter().filter_map(|&kind| processes.profile(kind).transpose());
        let printed = String::from_utf8_lossy(&printed).into_owned();
        Ok(Ran { status, printed, recordings: recordings.collect::<Result<_, _>>()? })
    }

    /// Profiles a program that has a `main` of its own as one test.
    pub fn run_whole(&self, arguments: &[OsString]) -> Outcome {
        let Ran { status, printed, recordings } =
            self.run(self.command(arguments), &self.settings.kinds)?;
        print(&printed)?;
        if !status.success() {
            return Ok(ExitCode::from(status.code().unwrap_or(101) as u8));
        }
        self.save(vec![Case { name: None, recordings }], |_| true).map(|()| ExitCode::SUCCESS)
    }

    /// The name that tells a test from all others in the workspace.
    pub fn name(&self, test: Option<&str>) -> String {
        let package = std::env::var("CARGO_PKG_NAME").unwrap_or_default();
        let test = test.map(|test| format!("::{test}")).unwrap_or_default();
        format!("{package}{}{test}", self.artifact.target)
    }

    /// Names the profiles, and saves them for the command that has called Cargo. Only the stacks that
    /// `counts` accepts are kept; it gets their frames, innermost first.
    pub fn save(
        &self,
        cases: Vec<Case>,
        counts: impl Fn(&[&StackTraceEntry]) -> bool,
    ) -> Outcome<()> {
        progress::step("naming frames");
        let mut modules = lock(&self.shared.modules);
        modules.learn(cases.iter().flat_map(|case| &case.recordings));
        let cases = cases.into_iter().flat_map(|Case { name, recordings }| {
            recordings.into_iter().map(move |it| (name.clone(), it))
        });
        for (number, (name, mut recording)) in cases.enumerate() {
            modules.name(&mut recording, &self.job.working_folder);
            let Recording { frames, samples, facts, .. } = &mut recording;
            samples.retain(|sample| {
                let stack = Vec::from_iter(sample.stack.iter().map(|&id| &frames[id as usize]));
                is_repeatable(&stack, facts.kind) && counts(&stack)
            });
            (facts.name, facts.extent, facts.build) =
                (self.name(name.as_deref()), Extent::Test, Some(self.artifact.build));
            (facts.frees, facts.own_memory, facts.resident) = (0, None, None);
            recording.drop_unused_frames();
            let path = self.job.folder.join(format!("{}-{number}.json", std::process::id()));
            write_whole(&path, |out| Format::Json.write(&recording, out))?;
        }
        Ok(())
    }
}

/// Whether a stack is of the program's own doing. The runtime's work for a thread differs from run to
/// run, since the C library reuses what threads that have ended leave.
fn is_repeatable(stack: &[&StackTraceEntry], kind: Kind) -> bool {
    let starts_thread =
        kind.is_memory() && stack.iter().any(|frame| frame.name().starts_with("pthread_create"));
    !starts_thread && stack.iter().any(|frame| frame.origin() != Origin::Library)
}
