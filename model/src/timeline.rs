//! What a recording knows of when things happened.

use std::ops::Range;
use std::time::Duration;

use crate::Values;
use crate::labels::TotalsByLabels;

/// A stack's values in the steps in which it was among the heaviest, by the step's index.
pub type History = Vec<(usize, Values)>;

/// A recording's time in steps. Times are from its beginning.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// The steps, in order and without gaps.
    pub steps: Vec<Step>,
    /// The first reading after a live heap's peak.
    pub peak_at: Option<Duration>,
}

/// One interval of a [`Timeline`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// When the step began and ended.
    pub time: Range<Duration>,
    /// The process's highest resident bytes; 0 if they are not known.
    pub resident: u64,
    /// The sum of the stacks whose [`History`] lacks this step.
    pub lighter_stacks: Values,
    /// The step's part of the recording's label totals. An entry counts in the step in which it ended.
    pub label_totals: TotalsByLabels,
}
