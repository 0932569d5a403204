//! The command's part in the process-wide run, which has it report when a signal ends it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use stackspy::RepetitionRecorder;
use stackspy_run::{Instrument, Report, Role};

use crate::reports::Instruments;

static INSTRUMENTS: OnceLock<Arc<Instruments>> = OnceLock::new();

thread_local! {
    /// A recorder stays on the script's thread. Signals are postponed while it records, so a
    /// report that needs it is made on that thread.
    static RECORDER: RefCell<Option<Rc<RepetitionRecorder>>> = const { RefCell::new(None) };
}

/// Has a fatal signal lead to the reports of these instruments, unless they have been made.
pub fn report_on_signals(instruments: Arc<Instruments>, recorder: Option<Rc<RepetitionRecorder>>) {
    INSTRUMENTS.get_or_init(|| instruments);
    RECORDER.set(recorder);
    sigpipe::restore();
    stackspy_run::report_at_end_of_command();
}

struct Command;

stackspy_run::register!(Command);

impl Instrument for Command {
    fn role(&self) -> Role {
        Role::Command
    }

    fn prepare(&self) {
        sigpipe::note();
    }

    /// The command's reports go where its arguments say, so the run gets none to deliver.
    fn finish(&self) -> Vec<Report> {
        if let Some(instruments) = INSTRUMENTS.get() {
            let recorder = RECORDER.try_with(RefCell::take).ok().flatten();
            instruments.report_if_running(recorder.as_deref());
        }
        Vec::new()
    }
}

/// Rust ignores `SIGPIPE` before `main`, while `lua` keeps what it was started with.
#[cfg(unix)]
mod sigpipe {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::Relaxed;

    static WAS_IGNORED: AtomicBool = AtomicBool::new(false);

    pub(super) fn note() {
        // SAFETY: All zeros is a valid action, and nothing is changed.
        let handler = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        WAS_IGNORED.store(handler == libc::SIG_IGN, Relaxed);
    }

    pub(super) fn restore() {
        if !WAS_IGNORED.load(Relaxed) {
            // SAFETY: The default is no function of ours.
            unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        }
    }
}

#[cfg(not(unix))]
mod sigpipe {
    pub(super) fn note() {}

    pub(super) fn restore() {}
}
