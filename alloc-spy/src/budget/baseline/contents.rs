//! What a baseline holds.

use stackspy_report::Tally;

use crate::budget::record::Record;

/// The test that a file belongs to.
#[derive(PartialEq)]
pub(super) struct BaselineUser {
    /// The path of the function around the closure.
    pub(super) function: String,
    /// The name of the test's source file, which lies beside the baselines' folder.
    pub(super) file: String,
}

/// What a file holds. Version 1 has only the record.
pub(super) struct Baseline {
    pub(super) record: Record,
    pub(super) peak: Option<Alive>,
    pub(super) left: Option<Alive>,
    pub(super) user: Option<BaselineUser>,
    /// The compiler and the target.
    pub(super) toolchain: Option<[String; 2]>,
}

/// What was alive at some moment.
pub(super) struct Alive {
    pub(super) bytes: u64,
    pub(super) tally: Tally,
}
