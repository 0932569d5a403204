//! One check of a budget, and what it asks of its baseline.

use std::panic::Location;

#[derive(Clone, Debug, Default)]
pub(super) struct BaselinePlan {
    pub(super) tolerance_percent: f64,
    pub(super) pins_live_heap: bool,
    pub(super) fails_if_stale: Option<bool>,
}

/// Which check is being made.
pub(super) struct BudgetCheck<'a> {
    pub(super) name: &'a str,
    /// The closure's type names the function around it, which stays when lines move.
    pub(super) closure: &'a str,
    #[cfg_attr(not(feature = "baselines"), expect(dead_code, reason = "only baselines need it"))]
    pub(super) caller: &'a Location<'a>,
}
