//! The thread that writes the outputs while the program runs, by a timer or on a signal.
//!
//! The thread shares the host's descriptors, to reach stderr. So it leaves all work with files to
//! a second thread, which does not.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use stackspy_process::requests::{self, Queue, Reply, Requests};
use stackspy_process::threads::{OwnThread, with_own_descriptors};
use stackspy_process::{end, os};

use crate::environment::environment;
use crate::variables::Signal;
use crate::{delivery, snapshots};

/// A handler cannot wake a thread that waits for requests, so the thread looks this often.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);
static REQUESTS: OnceLock<Requests<Stop>> = OnceLock::new();

struct Stop(Reply<()>);

pub(crate) fn start() {
    let (requests, queue) = requests::channel();
    match OwnThread::spawn(move |thread| run(thread, &queue)) {
        Ok(_) => {
            REQUESTS.get_or_init(|| requests);
            environment().write_signal.into_iter().for_each(listen_for);
        }
        Err(cause) => {
            delivery::warn(format_args!("cannot start the thread that writes reports: {cause}"))
        }
    }
}

/// Waits for a write that is under way, and lets no other begin.
pub(crate) fn stop() {
    if let Some(requests) = REQUESTS.get() {
        requests.ask(Stop);
    }
}

fn listen_for(signal: Signal) {
    extern "C" fn note(_: c_int, _: *const c_void, _: *const c_void) {
        IS_SIGNALLED.store(true, Relaxed);
    }
    let number = match signal {
        Signal::User1 => libc::SIGUSR1,
        Signal::User2 => libc::SIGUSR2,
        Signal::Hangup => libc::SIGHUP,
        Signal::Quit => libc::SIGQUIT,
    };
    if matches!(os::handler_of(number), libc::SIG_DFL | libc::SIG_IGN) || end::is_caught(number) {
        // SAFETY: The handler has that type, and only stores to an atomic.
        unsafe { os::set_handler(number, note as *const () as usize) };
    } else {
        delivery::warn("STACKSPY_SIGNAL is ignored: the program handles that signal itself");
    }
}

fn run(thread: &OwnThread, queue: &Queue<Stop>) {
    let interval = environment().write_every;
    let after = |time: Instant| interval.and_then(|interval| time.checked_add(interval));
    let (mut due, mut said) = (after(Instant::now()), Vec::new());
    while !thread.must_end_among_hosts_descriptors() {
        let until_due = due.map(|due| due.saturating_duration_since(Instant::now()));
        let sleep = until_due.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP);
        if let Some(Stop(reply)) = queue.next_within(sleep) {
            return reply.send(());
        }
        let (began, is_signalled) = (Instant::now(), IS_SIGNALLED.swap(false, Relaxed));
        let is_due = due.is_some_and(|due| due <= began);
        if is_signalled || is_due {
            let messages = write();
            // A timer that replaces the same files says so once.
            let is_news = |message: &&String| is_signalled || !said.contains(*message);
            messages.iter().filter(is_news).for_each(delivery::warn);
            said = messages;
        }
        if is_due {
            // However long a write takes, writing gets half of the time at most.
            due = due.and_then(after).map(|next| next.max(began + began.elapsed() * 2));
        }
    }
}

/// Writes or prints each report, and returns what there is to say about the files.
fn write() -> Vec<String> {
    let save_all = || {
        snapshots::check_room_for_report()?;
        let reports = snapshots::of_all(|instrument| instrument.snapshot());
        Ok(reports.into_iter().map(|report| (report.save(), report)).collect::<Vec<_>>())
    };
    // SAFETY: The check, naming and saving close the files that they open, and use no other.
    let outcomes = unsafe { with_own_descriptors(save_all) };
    let outcomes = match outcomes.unwrap_or(Err("no report for now: cannot start a thread for it"))
    {
        Ok(outcomes) => outcomes,
        Err(cause) => return vec![cause.to_owned()],
    };
    delivery::count_write();
    let mut messages = Vec::new();
    for (saved, report) in outcomes {
        // If a file has failed, its message is enough: the report at the end is printed instead.
        if saved.messages.is_empty() {
            report.print();
        }
        messages.extend(saved.messages);
    }
    messages
}
