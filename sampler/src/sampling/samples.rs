//! Enters samples and waits into the sums, with their thread's name and their guest stack.

use std::sync::Arc;

use hashbrown::HashMap;
use stackspy_stacks::RawFrame;

use super::sums::{Amount, Sums};
use super::threads::{self, ThreadId, ThreadName};
use super::tickets::{Ticket, Tickets};
use super::waits::OpenWait;

/// The sums, and the samples among them that wait for a guest stack.
#[derive(Default)]
pub(super) struct Samples {
    pub(super) sums: Sums,
    pub(super) tickets: Tickets,
    names: HashMap<(ThreadName, bool), Arc<str>>,
    /// Time in waits that is too short to count as a sample yet.
    part_of_period: u64,
}

impl Samples {
    pub(super) fn name(
        &mut self,
        thread: ThreadId,
        name: ThreadName,
        main_thread: ThreadId,
    ) -> Arc<str> {
        let known = self.names.entry((name, thread == main_thread));
        known.or_insert_with(|| name.text(thread).into()).clone()
    }

    pub(super) fn add(
        &mut self,
        name: &Arc<str>,
        stack: &[RawFrame],
        ticket: Ticket,
        amount: Amount,
    ) {
        if ticket.1 == 0 {
            self.sums.add(name, stack, amount);
        } else {
            let bucket = self.sums.add_waiting(name, stack, amount);
            self.tickets.wait(ticket, bucket, amount);
        }
    }

    /// Moves the time of a wait into the sums, where each period of it counts as a sample.
    pub(super) fn charge(&mut self, thread: ThreadId, open: &mut OpenWait, period: u64) {
        let nanoseconds = std::mem::take(&mut open.time);
        if nanoseconds == 0 {
            return;
        }
        let uncounted = self.part_of_period + nanoseconds;
        self.part_of_period = uncounted % period;
        let amount = Amount { samples: uncounted / period, nanoseconds };
        let name = self.name(thread, open.wait.name, threads::main_thread());
        match &open.supplied {
            Some(guest) => {
                let bucket = self.sums.add_waiting(&name, &open.wait.stack, amount);
                self.sums.complete(bucket, amount, guest);
            }
            None => self.add(&name, &open.wait.stack, (thread, open.wait.ticket), amount),
        }
    }
}
