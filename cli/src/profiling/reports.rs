//! Names the profiles of a run, and writes or prints them.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use stackspy_model::Recording;
use stackspy_process::lock;
use stackspy_report::{FileError, FileErrorInternals};
use stackspy_run::delivery;
use stackspy_stacks::symbols::SymbolFile;

use super::descendants::{describe_unentered, survivors};
use super::session::Session;
use crate::output::{Outcome, warn};
use crate::progress;

pub struct Reports<'a> {
    session: &'a Session,
    /// The folder that source paths are relative to.
    folder: &'a Path,
    symbols: &'a [PathBuf],
}

impl<'a> Reports<'a> {
    /// Fails unless each file of symbols can be read.
    pub fn new(session: &'a Session, folder: &'a Path, symbols: &'a [PathBuf]) -> Outcome<Self> {
        for path in symbols {
            SymbolFile::open(path).map_err(|cause| FileError::reading(path, cause))?;
        }
        Ok(Self { session, folder, symbols })
    }

    /// Each kind's profile of all processes, as the options choose.
    fn profiles(&self) -> Result<Vec<Recording>, String> {
        let Session { shared, settings, processes, .. } = self.session;
        let profiles =
            settings.kinds.iter().filter_map(|&kind| lock(processes).profile(kind).transpose());
        let mut recordings = profiles.collect::<Result<Vec<_>, _>>()?;
        lock(&shared.modules).learn(&recordings);
        recordings
            .iter_mut()
            .for_each(|recording| lock(&shared.modules).name(recording, self.folder));
        for (path, mut file) in
            self.symbols.iter().filter_map(|it| Some((it, SymbolFile::open(it).ok()?)))
        {
            if recordings.iter_mut().map(|recording| file.name(recording)).filter(|&it| it).count()
                == 0
            {
                shared.warn_once(&format!("{} is of no build that has run", path.display()));
            }
        }
        for recording in &mut recordings {
            // The run cannot be repeated, so a range that it has not reached must not cost its profile.
            if let Err(cause) = settings.choices.select(recording) {
                shared.warn_once(&format!("showing all of the run, which cannot be cut: {cause}"));
            }
        }
        settings.choices.apply_to_each(recordings, &settings.environment)
    }

    /// Writes or prints what is known while the program runs.
    pub fn deliver_so_far(&self) {
        for recording in self.profiles().map_err(|cause| warn(&cause)).unwrap_or_default() {
            let saved = delivery::save(&recording);
            saved.messages.iter().for_each(|message| self.session.shared.warn_once(message));
            if saved.messages.is_empty() {
                delivery::print_report(&recording);
            }
        }
        delivery::count_write();
    }

    /// Finds out whether the first process has gone on to a program that is not profiled.
    fn check_exec_of(&self, first: u32) {
        let mut processes = lock(&self.session.processes);
        if let Some(name) =
            processes.name_if_left_last(first).filter(|_| processes.gaps().is_empty())
        {
            processes.note_gap(describe_unentered(
                &format!("the program that {name} went on to run"),
                None,
            ));
        }
        if !processes.gaps().is_empty() {
            self.session
                .settings
                .kinds
                .iter()
                .for_each(|&kind| processes.forget_launchers(first, kind));
        }
    }

    /// Delivers the last reports, and says which processes they lack.
    pub fn deliver_last(&self, first: u32, status: ExitStatus) {
        let running = survivors(&self.session.environment_entry());
        if running.is_empty() {
            self.check_exec_of(first);
        }
        progress::step("naming frames");
        for recording in self.profiles().map_err(|cause| warn(&cause)).unwrap_or_default() {
            progress::step("making the report");
            delivery::deliver_after(&recording, progress::end);
        }
        progress::end();
        let processes = lock(&self.session.processes);
        processes.gaps().iter().for_each(|gap| self.session.shared.warn_once(gap));
        let mut lost = processes.unfinished();
        lost.retain(|(id, ..)| running.iter().all(|(other, _)| id != other));
        if let Some((_, name, has_earlier)) =
            lost.iter().position(|it| it.0 == first).map(|at| lost.remove(at))
        {
            let mut message = match status.signal() {
                Some(signal) => {
                    format!("{name} was ended by signal {signal} before it could report")
                }
                None => format!(
                    "{name} has ended without a report. It may have skipped its exit handlers, or have put \
                     itself under a seccomp filter or into a network namespace"
                ),
            };
            message += match has_earlier {
                true => ". Its profile is that of its last write",
                false => ". With --every 10s, its last write would be kept",
            };
            warn(&message);
        }
        if !lost.is_empty() {
            warn(&format!(
                "ended without a last report: {}",
                list(lost.into_iter().map(|(id, name, _)| (id, name)))
            ));
        }
        if !running.is_empty() {
            let rest = match self.session.settings.environment.outputs.is_empty() {
                true => "With -o, each would write a file of its own at its end",
                false => {
                    "Each writes a file of its own at its end, with .pid and its id in the name"
                }
            };
            warn(&format!("still running: {}. {rest}", list(running)));
        }
    }
}

/// Some processes by name and id.
fn list(processes: impl IntoIterator<Item = (u32, String)>) -> String {
    const MOST_LISTED: usize = 5;
    let mut names =
        Vec::from_iter(processes.into_iter().map(|(id, name)| format!("{name} ({id})")));
    if names.len() > MOST_LISTED {
        let more = format!("{} more", names.len() - MOST_LISTED);
        names.splice(MOST_LISTED.., [more]);
    }
    names.join(", ")
}
