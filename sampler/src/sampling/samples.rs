//! Enters samples and waits into the sums, with their thread's name and their guest stack.

use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_model::WaitKind;
use stackspy_process::threads::{self, ThreadId};
use stackspy_stacks::RawFrame;
use stackspy_stacks::labels::{ActiveLabels, Weight};

use super::sums::{Amount, SampleKey, SampleSums};
use super::thread_clocks::ThreadClocks;
use super::thread_name::ThreadName;
use super::tickets::{Ticket, Tickets};
use super::waits::OpenWait;

/// The names of threads that have ended stay until there are this many.
const MOST_LONG_NAMES: usize = 1 << 16;

/// A sample of a thread that was suspended. The platform finds the time that it stands for.
#[derive(Clone)]
#[cfg_attr(not(windows), allow(dead_code, reason = "only Windows suspends threads"))]
pub(super) struct SuspendedSample {
    pub(super) thread: Arc<str>,
    pub(super) stack: Vec<RawFrame>,
    pub(super) labels: ActiveLabels,
    /// What the thread waited for; `None` if it was running.
    pub(super) wait: Option<WaitKind>,
    pub(super) is_in_kernel: bool,
}

/// The sums, and the samples among them that wait for a guest stack.
pub(super) struct Samples {
    clocks: &'static dyn ThreadClocks,
    pub(super) sums: SampleSums,
    pub(super) tickets: Tickets,
    names: HashMap<(ThreadName, bool), Arc<str>>,
    /// The whole names of the threads whose names the kernel may have cut.
    long_names: HashMap<ThreadId, (ThreadName, Arc<str>)>,
    /// Time in waits that is too short to count as a sample yet.
    part_of_period: u64,
}

impl Samples {
    pub(super) fn new(clocks: &'static dyn ThreadClocks) -> Self {
        let (sums, tickets, names, long_names) = Default::default();
        Self { clocks, sums, tickets, names, long_names, part_of_period: 0 }
    }

    pub(super) fn name(
        &mut self,
        thread: ThreadId,
        name: ThreadName,
        main_thread: ThreadId,
    ) -> Arc<str> {
        if let Some((_, whole)) = self.long_names.get(&thread).filter(|(cut, _)| *cut == name) {
            return whole.clone();
        }
        let known = self.names.entry((name, thread == main_thread));
        let short = known.or_insert_with(|| name.text(thread).into()).clone();
        if !name.may_be_cut() || thread == main_thread {
            return short;
        }
        if self.long_names.len() >= MOST_LONG_NAMES {
            self.long_names.clear();
        }
        let whole = self.clocks.whole_name(thread, name).map_or(short, Arc::from);
        self.long_names.insert(thread, (name, whole.clone()));
        whole
    }

    /// Forgets the name under a thread's id, which an earlier thread may have had.
    pub(super) fn forget_name(&mut self, thread: ThreadId) {
        self.long_names.remove(&thread);
    }

    pub(super) fn add(
        &mut self,
        key: SampleKey,
        stack: &[RawFrame],
        ticket: Ticket,
        amount: Amount,
    ) {
        if ticket.1 == 0 {
            self.sums.add(key, stack, amount);
        } else {
            let bucket = self.sums.add_waiting(key, stack, amount);
            self.tickets.wait(ticket, bucket, amount);
        }
    }

    /// Each period of a wait counts as a sample.
    pub(super) fn amount_of_wait(&mut self, nanoseconds: u64, period: u64) -> Amount {
        let uncounted = self.part_of_period + nanoseconds;
        self.part_of_period = uncounted % period;
        Amount { samples: uncounted / period, nanoseconds }
    }

    /// Moves the time of a wait into the sums.
    pub(super) fn charge(&mut self, thread: ThreadId, open: &mut OpenWait, period: u64) {
        let nanoseconds = std::mem::take(&mut open.time);
        if nanoseconds == 0 {
            return;
        }
        let amount = self.amount_of_wait(nanoseconds, period);
        let name = self.name(thread, open.wait.name, threads::main_thread());
        let labels = open.wait.labels.weigh(Weight::Waiting(nanoseconds));
        let key = SampleKey { thread: name, labels, wait: open.wait.kind, is_in_kernel: false };
        match &open.supplied {
            Some(guest) => {
                let bucket = self.sums.add_waiting(key, &open.wait.stack, amount);
                self.sums.complete(bucket, amount, guest);
            }
            None => self.add(key, &open.wait.stack, (thread, open.wait.ticket), amount),
        }
    }
}
