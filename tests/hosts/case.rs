//! Runs one host program with and without each instrument, and compares what it leaves.
#![allow(missing_docs, reason = "public only so that each suite may use just a part")]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tempfile::TempDir;

use crate::support::{self, assert_has, build};

/// With this variable, the programs run as the user of that number.
const USER: &str = "TEST_HOSTS_USER";
const TIME_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instrument {
    Alloc,
    Live,
    Holders,
    Cpu,
    CpuTimers,
    Wall,
    /// All instruments at the highest rate, with a sampled heap and whole stacks, into files.
    Everything,
    /// With timed writes and the server, in a program that tracks `malloc`.
    Service,
    /// The live heap, from outside.
    Run,
    /// All instruments from outside, with timed writes and the server.
    RunAsService,
}

use Instrument::*;

pub const ALL: &[Instrument] = &[Alloc, Live, Cpu, CpuTimers, Wall, Everything, Service];
pub const SAMPLERS: &[Instrument] = &[Cpu, CpuTimers, Wall];
pub const PRINTING: &[Instrument] = &[Alloc, Live, Cpu, CpuTimers, Wall];

impl Instrument {
    /// The words that stand before the program.
    fn launcher(self, reports: &Path) -> Vec<OsString> {
        let options = match self {
            Run => "--live",
            RunAsService => "--live --cpu --wall --every 100ms --serve 0",
            _ => return Vec::new(),
        };
        let mut words = vec![build::command().into(), "run".into()];
        words.extend(options.split(' ').map(OsString::from));
        if self == RunAsService {
            words.extend(["-o".into(), reports.join("%k.json").into()]);
        }
        words
    }

    fn switch_on(self, command: &mut Command, reports: &Path) {
        match self {
            Alloc => command.env("STACKSPY", "alloc").env("STACKSPY_BY_THREAD", "1"),
            Live => command.env("STACKSPY", "live"),
            Holders => command.env("STACKSPY", "holders"),
            Cpu => command.env("STACKSPY", "cpu"),
            CpuTimers => command.env("STACKSPY", "cpu").env("STACKSPY_PERF_EVENTS", "0"),
            Wall => command.env("STACKSPY", "wall").env("STACKSPY_EXCLUDE", "none"),
            Everything => command
                .env("STACKSPY", "live,cpu,wall,async,trace")
                .env("STACKSPY_PERIOD", "100us")
                .env("STACKSPY_SAMPLE_EVERY", "16")
                .env("STACKSPY_OUTPUT", reports.join("%k.json")),
            Service => command
                .env("STACKSPY", "live")
                .env("STACKSPY_EVERY", "100ms")
                .env("STACKSPY_SERVE", "0")
                .env("STACKSPY_OUTPUT", reports.join("%k.json")),
            Run | RunAsService => command,
        };
        command.env("STACKSPY_LIMIT", "all");
    }
}

/// All that a program may not have changed by a profiler.
#[derive(Debug, PartialEq)]
struct Results {
    status: ExitStatus,
    stdout: String,
    files: BTreeMap<OsString, Vec<u8>>,
}

/// The two builds of the programs.
struct Hosts {
    host: PathBuf,
    malloc_host: PathBuf,
    _copies: TempDir,
}

impl Hosts {
    /// The files are large, so cases that overlap share their copies, and the last one removes them.
    fn shared() -> Arc<Self> {
        static IN_USE: Mutex<Weak<Hosts>> = Mutex::new(Weak::new());
        let mut in_use = IN_USE.lock().unwrap();
        let hosts = in_use.upgrade().unwrap_or_else(|| {
            let copies = open_folder();
            Arc::new(Self {
                host: within_reach(env!("CARGO_BIN_EXE_host").as_ref(), &copies),
                malloc_host: within_reach(env!("CARGO_BIN_EXE_malloc_host").as_ref(), &copies),
                _copies: copies,
            })
        });
        *in_use = Arc::downgrade(&hosts);
        hosts
    }
}

pub struct Case {
    program: &'static str,
    /// Shell commands to run first.
    setup: &'static str,
    argument: Option<PathBuf>,
    status: ExitStatus,
    ends_without_warning: bool,
    has_child_that_counts_threads: bool,
    /// Part of what the program prints, if it uses stackspy itself.
    stdout: &'static str,
    repeats: Option<(Instrument, usize)>,
    reports: Vec<(&'static [Instrument], &'static str)>,
}

impl Case {
    pub fn new(program: &'static str) -> Self {
        Self {
            program,
            setup: ":",
            argument: None,
            status: ExitStatus::default(),
            ends_without_warning: false,
            has_child_that_counts_threads: false,
            stdout: "",
            repeats: None,
            reports: Vec::new(),
        }
    }

    pub fn after(self, setup: &'static str) -> Self {
        Self { setup, ..self }
    }

    pub fn with(self, argument: impl Into<PathBuf>) -> Self {
        Self { argument: Some(argument.into()), ..self }
    }

    pub fn exits_with(self, code: i32) -> Self {
        Self { status: ExitStatus::from_raw(code << 8), ..self }
    }

    pub fn dies_of(self, signal: i32) -> Self {
        Self { status: ExitStatus::from_raw(signal), ..self }
    }

    /// The program ends by a signal that we do not catch, by `_exit` or by `exec`. Nothing can then
    /// remove the temporary file of a write that is under way.
    pub fn ends_without_warning(self) -> Self {
        Self { ends_without_warning: true, ..self }
    }

    /// `stackspy run` follows children, so its samplers' threads are in them too.
    pub fn has_child_that_counts_threads(self) -> Self {
        Self { has_child_that_counts_threads: true, ..self }
    }

    pub fn prints(self, stdout: &'static str) -> Self {
        Self { stdout, ..self }
    }

    /// Repeats the run under one instrument, to meet a race. A debug build takes long over its
    /// reports, and repeats a tenth as often. The runs as another user repeat nothing.
    pub fn repeated(self, instrument: Instrument, times: usize) -> Self {
        let times = if cfg!(debug_assertions) { times.div_ceil(10) } else { times };
        Self { repeats: std::env::var_os(USER).is_none().then_some((instrument, times)), ..self }
    }

    /// These instruments must print the text.
    pub fn reports(mut self, instruments: &'static [Instrument], text: &'static str) -> Self {
        self.reports.push((instruments, text));
        self
    }

    /// The samplers must go on after what the program does.
    pub fn stays_sampled(self) -> Self {
        self.reports(SAMPLERS, "computes_afterwards")
    }

    pub fn check(mut self) {
        let (hosts, copies) = (Hosts::shared(), open_folder());
        if let Some(library) = self.argument.as_mut().filter(|argument| argument.is_file()) {
            *library = within_reach(library, &copies);
        }
        let Hosts { host, malloc_host, .. } = &*hosts;
        let (expected, printed) = self.run(host, None);
        assert_eq!(expected.status, self.status, "unprofiled:\n{}\n{printed}", expected.stdout);
        assert_has(&expected.stdout, self.stdout);
        let repeats = self.repeats.iter().flat_map(|&(one, times)| std::iter::repeat_n(one, times));
        // The library that is preloaded is the same for each build of the host, so one run will do.
        let is_from_outside_too = !cfg!(any(debug_assertions, target_feature = "crt-static"))
            && std::env::var_os(USER).is_none();
        let with_threads = (!self.has_child_that_counts_threads).then_some(RunAsService);
        let from_outside = [Run].into_iter().chain(with_threads).filter(|_| is_from_outside_too);
        // An unoptimised scan takes long, and differs in nothing that a host could notice.
        let scanned = (!cfg!(debug_assertions)).then_some(Holders);
        for instrument in ALL.iter().copied().chain(scanned).chain(repeats).chain(from_outside) {
            let host = if instrument == Service { malloc_host } else { host };
            let (results, printed) = self.run(host, Some(instrument));
            assert_eq!(results, expected, "under {instrument:?}:\n{printed}");
            let like = if instrument == Run { Live } else { instrument };
            for (_, text) in self.reports.iter().filter(|(by, _)| by.contains(&like)) {
                assert_has(&format!("under {instrument:?}:\n{printed}"), text);
            }
        }
    }

    fn run(&self, host: &Path, instrument: Option<Instrument>) -> (Results, String) {
        let (folder, reports) = (open_folder(), open_folder());
        let mut command = support::command("sh");
        let script = format!("ulimit -c 0; {}; exec \"$@\"", self.setup);
        command
            .args(["-c", &script, "sh"])
            .args(instrument.iter().flat_map(|it| it.launcher(reports.path())));
        command.arg(host).arg(self.program).args(&self.argument);
        instrument.inspect(|instrument| instrument.switch_on(&mut command, reports.path()));
        if let Ok(user) = std::env::var(USER) {
            command.uid(user.parse().unwrap()).gid(user.parse().unwrap());
        }
        support::reset_ignored_signals(&mut command);
        let outcome = support::run_within(TIME_LIMIT, command.current_dir(&folder));
        let most_drafts = usize::from(self.ends_without_warning);
        // A child that has outlived the program may still be writing a report of its own.
        let are_gone = || (drafts_in(&reports).len() <= most_drafts).then_some(());
        let gone = support::answer_within(TIME_LIMIT, are_gone);
        assert!(gone.is_some(), "under {instrument:?}, {:?} are left", drafts_in(&reports));
        let files = files_in(&folder);
        (Results { status: outcome.status, stdout: outcome.stdout, files }, outcome.stderr)
    }
}

/// A folder that every user may write to.
fn open_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    folder
}

/// The file, or for another user a copy in the folder.
fn within_reach(file: &Path, folder: &TempDir) -> PathBuf {
    if std::env::var_os(USER).is_none() {
        return file.into();
    }
    // A child that was forked during a copy by this process would keep that open for writing.
    support::run(Command::new("cp").arg(file).arg(folder.path())).succeeded();
    folder.path().join(file.file_name().unwrap())
}

fn drafts_in(reports: &TempDir) -> Vec<OsString> {
    let names = std::fs::read_dir(reports).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| Path::new(name).extension() != Some("json".as_ref())).collect()
}

fn files_in(folder: &TempDir) -> BTreeMap<OsString, Vec<u8>> {
    let entries = std::fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), std::fs::read(entry.path()).unwrap())).collect()
}
