//! Hands the run's reports to the command.

use std::io;

use stackspy_model::{Build, Recording};
use stackspy_process::startup;
use stackspy_process::threads::{OwnThread, leave_hosts_descriptors};
use stackspy_run::handover::Purpose;
use stackspy_run::stderr::warn;
use stackspy_run::{Instrument, Occasion, Report, Role, environment};

use crate::command;

struct HandingOver;

stackspy_run::register!(HandingOver);

impl Instrument for HandingOver {
    fn role(&self) -> Role {
        Role::Command
    }

    fn take_over(&self, reports: Vec<Report>, occasion: Occasion) -> Vec<Report> {
        let recordings = Vec::from_iter(reports.into_iter().filter_map(|report| match report {
            Report::Profile(recording) => Some(*recording),
            Report::Log { .. } => None,
        }));
        match send(&recordings, occasion) {
            Err(cause) if has_command_gone(&cause) => {
                return name_here(recordings);
            }
            Err(cause) if cause.raw_os_error() == Some(libc::EMFILE) => {
                send_from_own_thread(recordings, occasion)
            }
            Err(cause) => warn(format_args!("cannot hand over a profile: {cause}")),
            Ok(()) => {}
        }
        Vec::new()
    }
}

fn has_command_gone(cause: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(cause.kind(), ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
}

fn send(recordings: &[Recording], occasion: Occasion) -> io::Result<()> {
    let mut connection = command::open(Purpose::Report(occasion))?;
    connection.send_recordings(recordings)?;
    connection.receive()
}

/// Sends from a thread with a table of its own, since the program has no descriptor left.
fn send_from_own_thread(recordings: Vec<Recording>, occasion: Occasion) {
    let sender = OwnThread::spawn(move |_| {
        // SAFETY: The thread uses only the socket that it opens. That may take the number of standard
        // input, which nothing writes to, since the limit may allow no fourth descriptor.
        let has_number = unsafe { leave_hosts_descriptors().map(|()| libc::close(0)) };
        let _ = has_number.and_then(|_| send(&recordings, occasion));
    });
    sender.iter().for_each(OwnThread::join);
}

/// Names the recordings of a process that has outlived the command, if it has files to write.
fn name_here(mut recordings: Vec<Recording>) -> Vec<Report> {
    if environment().outputs.is_empty() {
        return Vec::new();
    }
    recordings.iter_mut().for_each(name);
    recordings.into_iter().map(Report::from).collect()
}

/// Names a recording in this process.
pub(crate) fn name(recording: &mut Recording) {
    let Some(image) = command::image() else { return };
    let mut modules = stackspy_stacks::symbols::ModuleSet::default();
    recording.facts.build = Some(Build::Unknown);
    modules.open(recording, &image.path, std::process::id());
    modules.name(recording, startup::folder());
}
