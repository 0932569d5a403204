//! One log's long polls, in bounded memory.

use std::cmp::Reverse;

use hashbrown::HashMap;
use stackspy_model::polls::{LongPolls, PollCounts, PollTimes, Polls};
use stackspy_model::{Recording, WaitKind};
use stackspy_stacks::labels::LabelId;
use stackspy_stacks::store::{StackId, StackStore};
use stackspy_stacks::symbols::Namer;

use super::open_poll::Position;

/// With more rows than this, those of longer and longer intervals are joined.
const MOST_ROWS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RowKey {
    stack: StackId,
    labels: LabelId,
    wait: Option<WaitKind>,
    /// The start of the interval in which the polls ended, in nanoseconds.
    at: u64,
}

#[derive(Clone, Default)]
pub(super) struct PollSums {
    pub(super) counts: PollCounts,
    store: StackStore,
    rows: HashMap<RowKey, PollTimes>,
    /// The bits that are cleared in the time of a row.
    coarse_bits: u32,
}

impl PollSums {
    /// Adds a poll that has ended at this time of the recording.
    pub(super) fn add(&mut self, position: &Position, at: u64, times: PollTimes) {
        let stack = self.store.intern(&position.stack);
        self.add_to_row(RowKey { stack, labels: position.labels, wait: position.wait, at }, &times);
        if self.rows.len() > MOST_ROWS {
            self.make_room(at);
        }
    }

    fn add_to_row(&mut self, key: RowKey, times: &PollTimes) {
        let at = key.at >> self.coarse_bits << self.coarse_bits;
        self.rows.entry(RowKey { at, ..key }).or_default().add(times);
    }

    fn make_room(&mut self, now: u64) {
        // Beyond this length, an interval would make ranges of the recording useless.
        let is_coarse = |bits: u32| now >> bits < 64;
        while self.rows.len() > MOST_ROWS / 2 && !is_coarse(self.coarse_bits) {
            self.coarse_bits += 1;
            std::mem::take(&mut self.rows)
                .iter()
                .for_each(|(&key, times)| self.add_to_row(key, times));
        }
        let mut rows = Vec::from_iter(std::mem::take(&mut self.rows));
        rows.sort_by_key(|(_, times)| Reverse(times.total_ns));
        for (rank, (key, times)) in rows.into_iter().enumerate() {
            let light = RowKey { stack: StackId::OVERFLOW, labels: LabelId::NONE, ..key };
            self.add_to_row(if rank < MOST_ROWS / 2 { key } else { light }, &times);
        }
    }

    /// Names the stacks, and gives a recording the polls.
    pub(super) fn add_to(mut self, recording: &mut Recording) {
        let mut own = Recording::default();
        let mut long = Vec::new();
        if !self.rows.is_empty() {
            let mut namer = Namer::new(self.store.stacks());
            // Our locks are held for long only by a thread that has lost its processor.
            let is_ours =
                |key: &RowKey, _: &mut _| key.wait.is_some() && namer.waits_for_profiler(key.stack);
            self.counts.preempted +=
                self.rows.extract_if(is_ours).map(|(_, it)| it.count).sum::<u64>();
            long.extend(self.rows.iter().map(|(key, &times)| LongPolls {
                stack: namer.sampled_stack(key.stack, usize::MAX),
                labels: key.labels.labels(),
                wait: key.wait,
                at_ns: key.at,
                times,
            }));
            long.sort_by_key(|polls| polls.at_ns);
            namer.finish(&mut own);
        }
        own.polls = Some(Polls { counts: Some(self.counts), long });
        recording.add_polls_of(own);
    }
}

#[cfg(test)]
mod tests {
    use stackspy_stacks::RawFrame;

    use super::*;

    #[test]
    fn any_number_of_polls_keep_their_sums_in_a_bounded_number_of_rows() {
        let mut sums = PollSums::default();
        let times = PollTimes { count: 1, total_ns: 7, longest_ns: 7, ..PollTimes::default() };
        for poll in 0..20_000 {
            let stack = vec![RawFrame::absolute(poll % 500)];
            sums.add(
                &Position { stack, labels: LabelId::NONE, wait: None },
                (poll as u64) << 24,
                times,
            );
            assert!(sums.rows.len() <= MOST_ROWS);
        }
        let mut all = PollTimes::default();
        sums.rows.values().for_each(|row| all.add(row));
        assert_eq!(all, PollTimes { count: 20_000, total_ns: 140_000, ..times });
    }
}
