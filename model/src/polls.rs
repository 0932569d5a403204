//! The polls of futures that kept their thread for long.

use std::time::Duration;

use crate::labels::LabelSet;
use crate::{FrameId, WaitKind};

/// A poll is long from this length on.
pub const LONG_POLL: Duration = Duration::from_millis(10);

/// What is known of the polls of a recording.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Polls {
    /// The counts of the whole recording; `None` in a part of it.
    pub counts: Option<PollCounts>,
    /// The polls that were long by their own doing.
    pub long: Vec<LongPolls>,
}

/// How many polls there were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PollCounts {
    /// All polls that were timed.
    pub timed: u64,
    /// The long polls whose thread had no processor, or whose cause was not seen.
    pub preempted: u64,
}

/// Long polls that were in the same place, at about the same time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct LongPolls {
    /// Where the polls spent most of their time, innermost first.
    pub stack: Vec<FrameId>,
    /// The labels that the thread was inside there.
    pub labels: LabelSet,
    /// What the thread was blocked on; `None` if it was computing.
    pub wait: Option<WaitKind>,
    /// When the first of the polls ended, from the recording's beginning.
    pub at_ns: u64,
    /// The polls' sums.
    pub times: PollTimes,
}

/// The sums of some long polls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct PollTimes {
    /// The number of polls.
    pub count: u64,
    /// How many of the polls had not returned when the recording was made.
    pub unfinished: u64,
    /// The length of all polls.
    pub total_ns: u64,
    /// The length of the longest poll.
    pub longest_ns: u64,
    /// The part of the total in which no other poll began on any thread.
    pub alone_ns: u64,
    /// How long wrapped futures waited for these polls' thread, at most.
    pub delay_ns: u64,
}

impl PollTimes {
    /// Adds other polls to these.
    pub fn add(&mut self, others: &Self) {
        self.count = self.count.saturating_add(others.count);
        self.unfinished = self.unfinished.saturating_add(others.unfinished);
        self.total_ns = self.total_ns.saturating_add(others.total_ns);
        self.longest_ns = self.longest_ns.max(others.longest_ns);
        self.alone_ns = self.alone_ns.saturating_add(others.alone_ns);
        self.delay_ns = self.delay_ns.saturating_add(others.delay_ns);
    }
}

impl Polls {
    /// Adds the polls of another recording, whose frames must be in the same table.
    pub fn add(&mut self, others: Self) {
        self.counts = self.counts.zip(others.counts).map(|(own, more)| PollCounts {
            timed: own.timed.saturating_add(more.timed),
            preempted: own.preempted.saturating_add(more.preempted),
        });
        self.long.extend(others.long);
    }

    /// Keeps only the long polls that pass.
    pub fn retain(&mut self, passes: impl Fn(&LongPolls) -> bool) {
        self.counts = None;
        self.long.retain(passes);
    }
}
