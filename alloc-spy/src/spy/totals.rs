//! Running totals of one thread's allocations, without stacks.

use crate::scope::ScopeSettings;
use crate::{AllocSpy, NotInstalled};

/// Counts the allocations of the thread that started it, at nearly no cost.
#[derive(Debug)]
pub struct AllocationTotals(AllocSpy);

impl AllocationTotals {
    /// Starts counting.
    pub fn start() -> Result<Self, NotInstalled> {
        let settings = || ScopeSettings {
            is_stackless: true,
            ..ScopeSettings::exact("totals").with_environment()
        };
        AllocSpy::start(settings).map(Self)
    }

    /// The allocations and bytes so far. It allocates nothing.
    pub fn read(&self) -> (u64, u64) {
        let totals = self.0.scope().map(|scope| scope.totals()).unwrap_or_default();
        (totals.count, totals.bytes)
    }
}
