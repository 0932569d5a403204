//! The thread that writes the outputs while the program runs: by a timer, on a signal, and when
//! memory reaches a [new high](highs).
//!
//! The thread has descriptors of its own, so it leaves all output on stderr to the [`printer`].

mod highs;
mod printer;

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use stackspy_process::requests::{self, Queue, Reply, Requests};
use stackspy_process::room::Shortage;
use stackspy_process::threads::{OwnThread, leave_hosts_descriptors};
use stackspy_process::{ProcessLock, end, os};

use self::highs::MemoryWatch;
use self::printer::{Output, Printer};
use crate::environment::environment;
use crate::instrument::Occasion;
use crate::snapshots::NoRoom;
use crate::stderr::warn;
use crate::variables::Signal;
use crate::{delivery, snapshots};

/// A handler cannot wake a thread that waits for requests, and memory gives no notice. So the
/// thread looks this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);
static REQUESTS: ProcessLock<Option<Requests<Stop>>> = ProcessLock::new();

struct Stop(Reply<()>);

pub(crate) fn start() {
    let (requests, queue) = requests::channel();
    match Printer::start_beside(move |thread, printer| run(thread, &queue, printer)) {
        Ok(()) => *REQUESTS.lock() = Some(requests),
        Err(cause) => warn(format_args!("cannot start the thread that writes reports: {cause}")),
    }
}

/// Waits for a write that is under way, and lets no other begin.
pub(crate) fn stop() {
    let requests = REQUESTS.lock().take();
    requests.and_then(|requests| requests.ask(Stop));
}

/// Installs the handler for `STACKSPY_SIGNAL`, which forked children inherit.
pub(crate) fn listen_for_signal() {
    extern "C" fn note(_: c_int, _: *const c_void, _: *const c_void) {
        IS_SIGNALLED.store(true, Relaxed);
    }
    let number = match environment().write_signal {
        None => return,
        Some(Signal::User1) => libc::SIGUSR1,
        Some(Signal::User2) => libc::SIGUSR2,
        Some(Signal::Hangup) => libc::SIGHUP,
        Some(Signal::Quit) => libc::SIGQUIT,
    };
    if matches!(os::handler_of(number), libc::SIG_DFL | libc::SIG_IGN) || end::is_caught(number) {
        // SAFETY: The handler has that type, and only stores to an atomic.
        unsafe { os::set_handler(number, note as *const () as usize) };
    } else {
        warn("STACKSPY_SIGNAL is ignored: the program handles that signal itself");
    }
}

fn run(thread: &OwnThread, queue: &Queue<Stop>, printer: &Printer) {
    // SAFETY: The checks, naming and saving close the files that they open, and use no other.
    let _ = unsafe { leave_hosts_descriptors() };
    let interval = environment().write_every;
    let after = |time: Instant| interval.and_then(|interval| time.checked_add(interval));
    let (mut due, mut memory) = (after(Instant::now()), MemoryWatch::new());
    let mut writer = Writer { printer, said: Vec::new(), refusal: None };
    while !thread.must_end() {
        let until_due = due.map(|due| due.saturating_duration_since(Instant::now()));
        let sleep = until_due.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP);
        if let Some(Stop(reply)) = queue.next_within(sleep) {
            return reply.send(());
        }
        let (began, is_signalled) = (Instant::now(), IS_SIGNALLED.swap(false, Relaxed));
        let is_due = due.is_some_and(|due| due <= began);
        let is_high = memory.is_at_new_high();
        if is_signalled || is_due || is_high {
            writer.write(is_signalled);
        }
        if is_high {
            memory.charge_write(began.elapsed());
        }
        if is_due {
            // However long a write takes, writing gets half of the time at most.
            due = due.and_then(after).map(|next| next.max(began + began.elapsed() * 2));
        }
    }
}

struct Writer<'a> {
    printer: &'a Printer,
    /// The messages of the last write. A timer that replaces the same files says so once.
    said: Vec<String>,
    /// Why the last write was left out, if it was.
    refusal: Option<Shortage>,
}

impl Writer<'_> {
    fn write(&mut self, was_asked_for: bool) {
        match snapshots::report_while_running(|| self.save_or_print()) {
            Ok(messages) => {
                for message in messages.iter().filter(|it| was_asked_for || !self.said.contains(it))
                {
                    self.printer.print(Output::Message(message.clone()));
                }
                (self.said, self.refusal) = (messages, None);
            }
            Err(NoRoom(shortage)) => {
                if self.refusal.replace(shortage) != Some(shortage) || was_asked_for {
                    self.printer.print(Output::Refusal(NoRoom(shortage)));
                }
                self.said.clear();
            }
        }
    }

    /// Writes or prints each report, and returns what there is to say about the files.
    fn save_or_print(&self) -> Vec<String> {
        let mut messages = Vec::new();
        for report in snapshots::of_all(Occasion::Trigger, |instrument| instrument.snapshot()) {
            let saved = report.save();
            // If a file has failed, its message is enough: the report at the end is printed instead.
            if saved.messages.is_empty() {
                self.printer.print(Output::Report(report));
            }
            messages.extend(saved.messages);
        }
        delivery::count_write();
        messages
    }
}
