//! The steps of one run, from the options to the program's exit status.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use stackspy_model::Kind;
use stackspy_process::lock;
use stackspy_run::serve::server::{self, IfTaken};

use super::descendants::{Watch, describe_unentered};
use super::executable::{Executables, obstacle};
use super::library;
use super::reports::Reports;
use super::server::SessionSource;
use super::session::{Session, Shared};
use super::settings::{Settings, complain_of_variables};
use super::supervisor::{self, Supervisor};
use crate::output::{Outcome, warn};
use crate::recording_options::RecordingOptions;

/// How often the command looks for new recordings, and for programs without the library.
const TICK: Duration = Duration::from_millis(100);

pub fn run(options: &RecordingOptions, program: &[OsString]) -> Outcome {
    complain_of_variables();
    Launch { words: program, program: &program[0], only_within: None }.run(options)
}

/// How to start a program.
pub struct Launch<'a> {
    /// The command with its arguments.
    pub words: &'a [OsString],
    /// The one of those words that is the program to profile. Any before it are a runner's.
    pub program: &'a OsStr,
    /// The folder that has all programs to profile; `None` if all are.
    pub only_within: Option<PathBuf>,
}

impl Launch<'_> {
    pub fn run(self, options: &RecordingOptions) -> Outcome {
        let mut settings = Settings::new(options, Kind::Live)?;
        settings.write_to(&options.output)?;
        stackspy_run::set_environment(settings.environment.clone());
        let (folder, watches_all) =
            (stackspy_process::startup::folder(), self.only_within.is_none());
        let shared = Shared::new(library::install()?, Executables::default(), self.only_within);
        let supervisor = Supervisor::new()?;
        let session = Session::open(&shared, &settings, false)?;
        let reports = Reports::new(&session, folder, &options.shown.symbols)?;
        if let Some(address) = settings.environment.serve_at {
            let source = Box::leak(Box::new(SessionSource {
                session: Arc::clone(&session),
                folder: folder.to_owned(),
            }));
            let bound = server::start(source, address, IfTaken::Fail)
                .map_err(|cause| format!("cannot serve {address}: {cause}"))?;
            warn(&format!("serving http://{bound}/"));
        }
        let name = Path::new(self.program).file_name().unwrap_or_default().display().to_string();
        let path = find(self.program);
        if path.as_deref().and_then(obstacle).is_some() {
            session.tell_of_gap(describe_unentered(&name, path.as_deref()));
        }

        let mut command = Command::new(&self.words[0]);
        session.enter(command.args(&self.words[1..]));
        let first = match supervisor.spawn(&mut command) {
            Ok(first) => first,
            Err(cause) => {
                warn(&format!("cannot run {}: {cause}", self.words[0].display()));
                // A shell has these two.
                return Ok(ExitCode::from(if cause.kind() == ErrorKind::NotFound {
                    127
                } else {
                    126
                }));
            }
        };
        supervisor::release_inherited_descriptors();
        stackspy_run::name_files_after(&name, first);
        let (runs, has_ended) = mpsc::channel::<()>();
        let status = std::thread::scope(|threads| {
            let (session, reports) = (&*session, &reports);
            threads
                .spawn(move || attend(session, reports, watches_all.then_some(first), &has_ended));
            let status = supervisor.wait(first);
            drop(runs);
            status
        });
        supervisor::allow_interruption();
        session.close();
        if lock(&session.processes).is_empty() {
            shared.warn_once(&describe_unentered(&name, path.as_deref()));
        }
        reports.deliver_last(first, status);
        Ok(supervisor::end_as(status))
    }
}

/// Delivers what triggers bring, and watches the descendants of a process, until the run has ended.
fn attend(
    session: &Session,
    reports: &Reports,
    watched: Option<u32>,
    has_ended: &mpsc::Receiver<()>,
) {
    /// Watching takes at most one part in this many of a processor.
    const PARTS_OF_PROCESSOR: u32 = 200;
    let (mut watch, mut next_look, mut pause) = (Watch::default(), Instant::now(), TICK);
    while has_ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
        let began = Instant::now();
        if let Some(first) = watched.filter(|_| began >= next_look) {
            watch.look(session, first);
            next_look = began + began.elapsed() * PARTS_OF_PROCESSOR;
        }
        if session.has_news.swap(false, Relaxed) {
            reports.deliver_so_far();
        }
        // However long a write takes, writing gets half of the time at most.
        pause = TICK.max(began.elapsed());
    }
}

/// The file that a shell would run for this word.
fn find(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|it| it.join(program))
        .find(|it| it.is_file())
}
