//! Holds samples until their runtime supplies the guest stack that belongs to them.

use hashbrown::HashMap;
use stackspy_stacks::{Mark, RawFrame};

use super::linux::threads::ThreadId;
use super::sums::Sums;

/// Beyond this many distinct stacks that wait, all are given up.
const MOST_WAITING: usize = 1 << 14;

/// A thread, and the number of the safe point that it has yet to reach.
pub(super) type Ticket = (ThreadId, u32);

#[derive(Default)]
pub(super) struct Waiting {
    samples: HashMap<Ticket, Sums>,
    /// The guest stacks of this round and of the last. A sample is written before its guest
    /// stack, but at another desk it may be read one round later.
    supplied: [HashMap<Ticket, Vec<RawFrame>>; 2],
}

impl Waiting {
    pub(super) fn samples(&mut self, ticket: Ticket) -> &mut Sums {
        self.samples.entry(ticket).or_default()
    }

    pub(super) fn supply(&mut self, ticket: Ticket, guest: &[RawFrame]) {
        self.supplied[0].insert(ticket, guest.to_vec());
    }

    pub(super) fn guest_stack(&self, ticket: Ticket) -> Option<&Vec<RawFrame>> {
        self.supplied.iter().find_map(|round| round.get(&ticket))
    }

    /// Moves the samples that are now complete into `sums`.
    pub(super) fn end_round(&mut self, sums: &mut Sums) {
        let samples = std::mem::take(&mut self.samples);
        for (ticket, samples) in samples {
            match self.guest_stack(ticket) {
                Some(guest) => sums.add_all(&samples, guest),
                None => drop(self.samples.insert(ticket, samples)),
            }
        }
        if self.samples.values().map(Sums::len).sum::<usize>() > MOST_WAITING {
            self.add_as_unknown(sums);
            self.samples.clear();
        }
        self.supplied.swap(0, 1);
        self.supplied[0].clear();
    }

    pub(super) fn add_as_unknown(&self, sums: &mut Sums) {
        self.samples.values().for_each(|samples| sums.add_all(samples, UNKNOWN));
    }
}

pub(super) const UNKNOWN: &[RawFrame] = &[RawFrame::mark(Mark::GuestUnknown)];
