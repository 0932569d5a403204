//! The thread that answers the command's server.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use stackspy_model::Recording;
use stackspy_process::threads::{LONGEST_SLEEP, OwnThread, leave_hosts_descriptors};
use stackspy_report::ProfileContents;
use stackspy_run::handover::{Purpose, Request};
use stackspy_run::stderr::warn;
use stackspy_run::{Instrument, Role, environment, recordings_of, report_while_running};
use stackspy_sampler::CpuSampler;

use crate::command;

struct Listener;

stackspy_run::register!(Listener);

impl Instrument for Listener {
    fn role(&self) -> Role {
        Role::Server
    }

    fn start(&self) {
        // The connection ends with the command, and then there is nobody to tell why.
        if environment().serve_at.is_some()
            && let Err(cause) = OwnThread::spawn(|thread| drop(listen(thread)))
        {
            warn(format_args!("cannot start the thread that answers requests: {cause}"));
        }
    }
}

fn listen(thread: &OwnThread) -> io::Result<()> {
    // SAFETY: This thread and those that it starts use only descriptors that they open.
    unsafe { leave_hosts_descriptors() }?;
    let mut connection = command::open(Purpose::Listen)?;
    connection.stream().set_read_timeout(Some(LONGEST_SLEEP))?;
    let mut samplers = HashMap::new();
    while !thread.must_end() {
        // A request is short, and so comes whole or not at all.
        let request = match connection.receive() {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => continue,
            request => request?,
        };
        match report_while_running(|| connection.send_recordings(&answer(request, &mut samplers))) {
            Ok(sent) => sent?,
            Err(no_room) => {
                warn(no_room);
                connection.send_recordings(&[])?;
            }
        }
    }
    Ok(())
}

fn answer(request: Request, samplers: &mut HashMap<u64, CpuSampler>) -> Vec<Recording> {
    match request {
        Request::Snapshot => {
            [Role::Allocations, Role::Sampler].into_iter().flat_map(recordings_of).collect()
        }
        Request::StartSampler(number, period) => {
            match CpuSampler::builder().period(period).delay(Duration::ZERO).start() {
                Ok(sampler) => drop(samplers.insert(number, sampler)),
                Err(cause) => warn(cause),
            }
            Vec::new()
        }
        Request::EndSampler(number) => {
            Vec::from_iter(samplers.remove(&number).map(|it| Recording::from_profile(it.close())))
        }
    }
}
