//! Pairs samples with the guest stack that their runtime supplies later.

use hashbrown::HashMap;
use stackspy_process::threads::ThreadId;
use stackspy_stacks::RawFrame;
use stackspy_stacks::store::{BucketId, Waiting};

use super::sums::{Amount, SampleSums};

/// Beyond this many open tickets, all are given up. Each is left by a runtime that never reached a
/// safe point.
const MOST_TICKETS: usize = 1 << 14;

/// A thread, and the number of the safe point that it has yet to reach.
pub(super) type Ticket = (ThreadId, u32);

/// The samples that wait for a guest stack. Any that are given up stay in their waiting buckets.
#[derive(Default)]
pub(super) struct Tickets {
    samples: HashMap<Ticket, Waiting<Amount>>,
    /// The guest stacks of this round and of the last. A sample is written before its guest
    /// stack, but in another buffer it may be read one round later.
    supplied: [HashMap<Ticket, Vec<RawFrame>>; 2],
}

impl Tickets {
    pub(super) fn wait(&mut self, ticket: Ticket, bucket: BucketId, amount: Amount) {
        let waiting = self.samples.entry(ticket).or_default();
        match waiting.get_mut(bucket) {
            Some(listed) => *listed += amount,
            None => waiting.add(bucket, amount),
        }
    }

    pub(super) fn supply(&mut self, ticket: Ticket, guest: &[RawFrame]) {
        self.supplied[0].insert(ticket, guest.to_vec());
    }

    pub(super) fn guest_stack(&self, ticket: Ticket) -> Option<&Vec<RawFrame>> {
        self.supplied.iter().find_map(|round| round.get(&ticket))
    }

    /// Completes the samples whose guest stack has come.
    pub(super) fn end_round(&mut self, sums: &mut SampleSums) {
        for (ticket, guest) in self.supplied.iter().flatten() {
            if let Some(mut waiting) = self.samples.remove(ticket) {
                waiting.resolve(|bucket, amount| sums.complete(bucket, amount, guest));
            }
        }
        self.samples.retain(|_, waiting| !waiting.is_full());
        if self.samples.len() > MOST_TICKETS {
            self.samples.clear();
        }
        self.supplied.swap(0, 1);
        self.supplied[0].clear();
    }
}
