//! A thread that shares the host's descriptors, and prints to stderr for one that does not.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use stackspy_process::Latch;
use stackspy_process::threads::{LONGEST_SLEEP, OwnThread};

use crate::report::Report;
use crate::snapshots::NoRoom;
use crate::stderr::warn;

pub(super) enum Output {
    Message(String),
    Refusal(NoRoom),
    Report(Report),
}

enum Job {
    Print(Output),
    /// Ends the printing thread, after the one that it has served.
    End(Option<OwnThread>),
}

/// Passes output to the printing thread.
pub(super) struct Printer {
    job: Arc<Latch<Job>>,
    is_done: Arc<Latch<()>>,
    /// The thread that the printer serves.
    served: Option<OwnThread>,
}

impl Printer {
    /// Runs `work` on a new thread, with a printer beside it.
    pub(super) fn start_beside(
        work: impl FnOnce(&OwnThread, &Self) + Send + 'static,
    ) -> io::Result<()> {
        let (job, is_done) = (Latch::new(), Latch::new());
        let mut printer = Self { job: job.clone(), is_done: is_done.clone(), served: None };
        let print_jobs = move |_: &OwnThread| loop {
            match job.take_within(Duration::MAX) {
                Some(Job::Print(Output::Message(message))) => warn(message),
                Some(Job::Print(Output::Refusal(refusal))) => warn(refusal),
                Some(Job::Print(Output::Report(report))) => report.print(),
                // The last thread of a process needs the host's descriptors, for the exit handlers.
                Some(Job::End(served)) => return served.iter().for_each(OwnThread::join),
                None => continue,
            }
            is_done.put(());
        };
        OwnThread::spawn(print_jobs)?;
        let serve = move |thread: &OwnThread| {
            printer.served = Some(thread.clone());
            work(thread, &printer);
        };
        OwnThread::spawn(serve).map(drop)
    }

    /// Prints, and waits until that is done.
    pub(super) fn print(&self, output: Output) {
        self.job.put(Job::Print(output));
        let must_end = || self.served.as_ref().is_some_and(OwnThread::must_end);
        while self.is_done.take_within(LONGEST_SLEEP).is_none() && !must_end() {}
    }
}

impl Drop for Printer {
    fn drop(&mut self) {
        self.job.put(Job::End(self.served.take()));
    }
}
