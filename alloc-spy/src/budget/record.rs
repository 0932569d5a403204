//! What a baseline or the history keeps of a report: totals, and counts per site.

use stackspy_report::Tally;

use crate::AllocReport;

pub(super) struct Record {
    pub(super) allocations: u64,
    pub(super) bytes: u64,
    pub(super) tally: Tally,
}

impl Record {
    pub(super) fn of(report: &AllocReport) -> Self {
        let tally = Tally::of(report.contexts());
        Self { allocations: report.allocations(), bytes: report.bytes(), tally }
    }
}
