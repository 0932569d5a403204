//! Finds out who holds each block of a live heap, by following the pointers in a frozen copy of the process.
//!
//! 1. A thread asks, for a report or just before the free that ends a peak, and waits.
//! 2. The scanner's thread lists the [`roots`], and makes the copy. At a peak, the host then goes on.
//! 3. A thread of its own for each [`job`] names the buckets, and tells the copy their [`groups`].
//! 4. The [`copy`] follows the pointers, and leaves a tree of holders in the [`exchange`].

mod copy;
mod exchange;
mod groups;
mod job;
mod roots;

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stackspy_model::scan::{Moment, Scan};
use stackspy_process::os::KeepErrno;
use stackspy_process::threads::{self, OwnThread, ThreadId, leave_hosts_descriptors};
use stackspy_process::{Generation, Latch, gate, lock, os};
pub(crate) use stackspy_stacks::unwind::stack_pointer;

use self::groups::Groups;
use self::job::{Job, Outcome, Ticket};
use crate::scope::scans::{CallersStack, Findings, NOT_SCANNED, UnnamedScan};
use crate::scope::{Scans, Scope};

/// A thread goes on after this time even if no copy has been made. It may hold a lock that the scanner needs.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How often a budget's scan is tried while another thread may have a block in its registers.
const MOST_TRIES: usize = 3;

struct Request {
    moment: Moment,
    caller: ThreadId,
    callers_stack: CallersStack,
    ticket: Arc<Ticket>,
}

/// The way to the scanner's thread.
struct Mailbox {
    requests: Mutex<VecDeque<Request>>,
    has_mail: Arc<Latch<()>>,
    is_stopped: AtomicBool,
    /// The scan of the latest peak.
    peak: Mutex<Option<Arc<Ticket>>>,
    generation: Generation,
    /// Whether a seccomp filter was there from the start, as a container's is.
    was_filtered: bool,
}

impl Mailbox {
    /// Asks for a scan, and waits until the copy has been made. Runs in the allocator hook too.
    #[inline(never)]
    fn ask(&self, moment: Moment, callers_stack: CallersStack) -> Arc<Ticket> {
        let (_errno, ticket) = (KeepErrno::now(), Arc::new(Ticket::default()));
        if os::is_filtered() && !self.was_filtered {
            ticket.finish(Err(job::FILTERED.to_owned()));
        } else if !self.generation.is_current() || self.is_stopped.load(Relaxed) {
            ticket.finish(Err("its thread has ended".to_owned()));
        } else {
            let registers = roots::saved_registers();
            let request = Request {
                moment,
                caller: threads::current(),
                callers_stack,
                ticket: ticket.clone(),
            };
            lock(&self.requests).push_back(request);
            self.has_mail.put(());
            ticket.is_copied.take_within(LONGEST_PAUSE);
            std::hint::black_box(&registers);
        }
        ticket
    }

    fn scan_peak(&self) {
        let ticket = self.ask(Moment::Peak, CallersStack::InUse);
        // A peak that cannot be scanned leaves the last one that could.
        if self.generation.is_current() && !ticket.has_failed() {
            lock(&self.peak).replace(ticket).inspect(|lower| lower.cancel());
        } else if self.generation.is_current() {
            lock(&self.peak).get_or_insert(ticket);
        }
    }
}

/// Scans one scope's heap, until it is stopped.
pub(crate) struct Scanner {
    mailbox: Arc<Mailbox>,
    scans: Scans,
}

impl Scanner {
    /// Starts the scanner's thread. The error says why there is none.
    pub(crate) fn start(scope: &Arc<Scope>) -> Result<Self, String> {
        let mailbox = Arc::new(Mailbox {
            requests: Mutex::default(),
            has_mail: Latch::new(),
            is_stopped: AtomicBool::new(false),
            peak: Mutex::default(),
            generation: Generation::current(),
            was_filtered: os::is_filtered(),
        });
        let (its_scope, its_mailbox) = (scope.clone(), mailbox.clone());
        OwnThread::spawn(move |thread| serve(thread, &its_scope, &its_mailbox))
            .map_err(|cause| format!("it has got no thread: {cause}"))?;
        let scans = scope.settings.scans.unwrap_or(Scans::ForBudget);
        let table = scope.live.as_ref().and_then(|heap| heap.table.as_ref());
        if let Some(table) = table.filter(|_| scans == Scans::AlsoAtPeaks) {
            let mailbox = mailbox.clone();
            table.at_peak.get_or_init(|| Box::new(move || mailbox.scan_peak()));
        }
        Ok(Self { mailbox, scans })
    }

    /// Scans the heap now, and returns that scan with the one of the peak.
    pub(crate) fn findings(&self, callers_stack: CallersStack) -> Findings {
        // A free under these locks must not ask for a scan.
        let _in_hook = gate::in_hook();
        let mut now = self.scan_now(callers_stack);
        let peak = lock(&self.mailbox.peak).clone().map(|ticket| ticket.wait());
        let mut notes =
            Vec::from_iter(now.as_ref().err().map(|cause| format!("{NOT_SCANNED}: {cause}.")));
        if let (Ok(_), Some(Err(cause))) = (&now, &peak) {
            notes.push(format!("the peak was not scanned for its holders: {cause}."));
        }
        let mut at_peak = peak.and_then(Result::ok);
        let highest = at_peak.as_ref().map_or(0, |scan| scan.blank.bytes());
        if let Some(now) = now
            .as_mut()
            .ok()
            .filter(|now| self.scans == Scans::AlsoAtPeaks && now.blank.bytes() >= highest)
        {
            let blank = Scan { moment: Moment::Peak, growths: Vec::new(), ..now.blank.clone() };
            at_peak =
                Some(UnnamedScan { blank, stacks: now.stacks.clone(), ..UnnamedScan::default() });
        }
        Findings { at_peak, now: now.ok(), notes }
    }

    fn scan_now(&self, callers_stack: CallersStack) -> Outcome {
        let mut tries = 0;
        loop {
            let scan = self.mailbox.ask(Moment::Now, callers_stack).wait()?;
            let is_in_doubt =
                scan.saw_running_thread && scan.lost.iter().any(|lost| lost.count > 0);
            tries += 1;
            if self.scans != Scans::ForBudget || !is_in_doubt || tries == MOST_TRIES {
                return Ok(scan);
            }
        }
    }

    pub(crate) fn stop(&self) {
        if self.mailbox.generation.is_current() {
            self.mailbox.is_stopped.store(true, Relaxed);
            self.mailbox.has_mail.put(());
        }
    }
}

fn serve(thread: &OwnThread, scope: &Arc<Scope>, mailbox: &Mailbox) {
    const LONGEST_SLEEP: Duration = Duration::from_millis(200);
    let _in_hook = gate::in_hook();
    // SAFETY: This thread and those of the jobs use only files that they open themselves.
    let has_descriptors = unsafe { leave_hosts_descriptors() };
    let (groups, mut finder) = (Arc::new(Mutex::new(Groups::default())), roots::Finder::default());
    let next = || lock(&mailbox.requests).pop_front();
    while !mailbox.is_stopped.load(Relaxed) {
        let Some(Request { moment, caller, callers_stack, ticket }) = next() else {
            if mailbox.has_mail.take_within(LONGEST_SLEEP).is_none() && thread.must_end() {
                mailbox.is_stopped.store(true, Relaxed);
            }
            continue;
        };
        let job = match &has_descriptors {
            Err(cause) => Err(cause.to_string()),
            Ok(()) if os::is_filtered() && !mailbox.was_filtered => Err(job::FILTERED.to_owned()),
            Ok(()) => Job::start(scope, moment, (caller, callers_stack), &mut finder),
        };
        match job {
            Ok(job) => job.finish_on_own_thread(groups.clone(), ticket),
            Err(cause) => ticket.finish(Err(cause)),
        }
    }
    std::iter::from_fn(next)
        .for_each(|request| request.ticket.finish(Err("its thread has ended".to_owned())));
}
