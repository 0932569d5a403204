//! Allocation limits for tests.

#[cfg(feature = "baselines")]
mod baseline;
mod check;
mod failure;
mod history;
mod record;
mod scanned;

#[cfg(not(feature = "baselines"))]
mod baseline {
    use super::check::{BaselinePlan, BudgetCheck};
    use crate::AllocReport;

    pub(super) fn check(
        name: &str,
        _: &BaselinePlan,
        _: &AllocReport,
        _: &BudgetCheck,
    ) -> Result<(), String> {
        Err(format!("the baseline {name:?} needs stackspy's `baselines` feature"))
    }
}

use std::fmt;
use std::panic::Location;

use stackspy_model::Extent;
use stackspy_process::{Unrecorded, unrecorded};

use self::check::{BaselinePlan, BudgetCheck};
use self::failure::{Bound, Excess};
use self::history::CheckHistory;
use crate::scope::scans::NOT_SCANNED;
use crate::scope::{Scans, ScopeSettings};
use crate::{AllocReport, AllocSpy, NotInstalled};

/// Limits on what a closure may allocate. A budget is enforced whatever the environment says.
///
/// ```
/// # use stackspy_alloc_spy as stackspy;
/// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
/// # fn main() {
/// use stackspy::Budget;
///
/// let text = Budget::new().max_allocations(1).max_bytes(64).check(|| "hello".to_uppercase());
/// Budget::zero().check(|| text.len());
/// assert!(Budget::zero().try_check(|| std::hint::black_box(text.clone())).is_err());
/// # }
/// ```
///
/// A failure says what changed since the check last passed on this machine. That history is kept
/// beside the test binary, and never affects a verdict.
#[derive(Clone, Debug, Default)]
#[must_use = "a budget does nothing until `check` is called"]
pub struct Budget {
    plan: Unrecorded<BudgetPlan>,
}

#[derive(Clone, Debug, Default)]
struct BudgetPlan {
    name: String,
    limits: Vec<(Bound, u64)>,
    all_threads: bool,
    baseline_name: Option<String>,
    baseline: BaselinePlan,
}

impl Budget {
    /// A budget without limits.
    pub fn new() -> Self {
        Self::default()
    }

    /// A budget that allows no allocation.
    pub fn zero() -> Self {
        Self::new().max_allocations(0)
    }

    /// Names the budget in its failure, and keeps its history apart. For table-driven tests.
    pub fn name(mut self, name: &str) -> Self {
        self.plan.update(|plan| plan.name = name.to_owned());
        self
    }

    /// Allows at most this many allocations, reallocations included.
    pub fn max_allocations(self, count: u64) -> Self {
        self.limit(Bound::MaxAllocations, count)
    }

    /// Demands just this many allocations, so that a saving is noticed and locked in too.
    pub fn exact_allocations(self, count: u64) -> Self {
        self.limit(Bound::ExactAllocations, count)
    }

    /// Allows at most this many bytes to be asked for in all.
    pub fn max_bytes(self, bytes: u64) -> Self {
        self.limit(Bound::MaxBytes, bytes)
    }

    /// Allows at most this many of the closure's bytes to be alive at once.
    pub fn max_peak_bytes(self, bytes: u64) -> Self {
        self.limit(Bound::MaxPeakBytes, bytes)
    }

    /// Allows at most this many of the closure's bytes to outlive it, its result included.
    pub fn max_live_bytes(self, bytes: u64) -> Self {
        self.limit(Bound::MaxLiveBytes, bytes)
    }

    /// Allows at most this many of the closure's bytes to be left where nothing reaches them, as a cycle
    /// of `Rc` or `mem::forget` leaves them. Its result is not lost, nor is what a static keeps.
    ///
    /// ```
    /// # use stackspy_alloc_spy as stackspy;
    /// # #[global_allocator] static ALLOC: stackspy::Allocator = stackspy::Allocator::system();
    /// # fn main() {
    /// # #[cfg(target_os = "linux")] {
    /// let budget = stackspy::Budget::new().max_lost_bytes(0);
    /// let kept = budget.check(|| vec![0u8; 100]);
    /// let forgets = || (0..10).for_each(|_| std::mem::forget(std::hint::black_box(kept.clone())));
    /// assert!(budget.try_check(forgets).is_err());
    /// # } }
    /// ```
    ///
    /// This scans the process's memory, which needs Linux. Elsewhere the check fails, and says so.
    pub fn max_lost_bytes(self, bytes: u64) -> Self {
        self.limit(Bound::MaxLostBytes, bytes)
    }

    fn limit(mut self, bound: Bound, limit: u64) -> Self {
        self.plan.update(|plan| {
            plan.limits.retain(|&(earlier, _)| earlier != bound);
            plan.limits.push((bound, limit));
        });
        self
    }

    /// Counts every thread of the process, other tests included. To count only the closure's
    /// own workers, let them enter [`ScopeHandle::current`](crate::ScopeHandle::current).
    pub fn all_threads(mut self, all: bool) -> Self {
        self.plan.update(|plan| plan.all_threads = all);
        self
    }

    /// Allows no more allocations and bytes than the file `baselines/NAME.debug.toml` (or
    /// `.release.toml`) beside the test's source. `STACKSPY_UPDATE=1` writes that file.
    ///
    /// In `stackspy-alloc-spy`, the check fails without the feature `baselines`.
    pub fn baseline(mut self, name: &str) -> Self {
        self.plan.update(|plan| plan.baseline_name = Some(name.to_owned()));
        self
    }

    /// Lets the totals exceed the baseline by this many percent. The default is 0.
    pub fn tolerance_percent(mut self, percent: f64) -> Self {
        self.plan.update(|plan| plan.baseline.tolerance_percent = percent);
        self
    }

    /// Has the baseline also pin the peak and the bytes left alive, so that a new leak fails.
    pub fn pin_live_heap(mut self, pin: bool) -> Self {
        self.plan.update(|plan| plan.baseline.pins_live_heap = pin);
        self
    }

    /// Fails where a total is more than 10% under the baseline, and more than the tolerance.
    /// Otherwise that only prints a warning (`STACKSPY_FAIL_IF_STALE`).
    pub fn fail_if_stale(mut self, fail: bool) -> Self {
        self.plan.update(|plan| plan.baseline.fails_if_stale = Some(fail));
        self
    }

    /// Runs `work` and returns its result.
    ///
    /// # Panics
    /// At the caller's line, if `work` breaks the budget or the budget cannot be checked.
    #[track_caller]
    pub fn check<T>(&self, work: impl FnOnce() -> T) -> T {
        match self.try_check(work) {
            Ok(result) => result,
            Err(error) => panic!("{error}"),
        }
    }

    /// Like [`check`](Self::check), but runs `work` once unrecorded first, so that lazy statics
    /// and thread-locals are in place.
    #[track_caller]
    pub fn check_warm<T>(&self, mut work: impl FnMut() -> T) -> T {
        unrecorded(|| drop(work()));
        self.check(work)
    }

    /// Like [`check`](Self::check), but returns the failure.
    #[track_caller]
    pub fn try_check<T, F: FnOnce() -> T>(&self, work: F) -> Result<T, BudgetError> {
        let caller = Location::caller();
        let check =
            BudgetCheck { name: &self.plan.name, closure: std::any::type_name::<F>(), caller };
        let cannot_count = |error: NotInstalled| BudgetError::new(|| (error.to_string(), None));
        if self.plan.scans() {
            let judge = |report| self.judge(report, &check);
            return scanned::run(|| self.plan.settings(), work, judge).map_err(cannot_count)?;
        }
        let (result, spy) =
            AllocSpy::around(|| self.plan.settings(), work).map_err(cannot_count)?;
        self.close_and_judge(spy, &check).map(|()| result)
    }

    fn close_and_judge(&self, spy: AllocSpy, check: &BudgetCheck) -> Result<(), BudgetError> {
        self.judge(spy.into_report(), check)
    }

    fn judge(&self, report: AllocReport, check: &BudgetCheck) -> Result<(), BudgetError> {
        match self.plan.with(|plan| plan.judge(&report, check)) {
            Ok(()) => Ok(()),
            Err(message) => Err(BudgetError::new(|| (message, Some(Box::new(report))))),
        }
    }
}

impl BudgetPlan {
    fn scans(&self) -> bool {
        self.limits.iter().any(|&(bound, _)| bound == Bound::MaxLostBytes)
    }

    fn settings(&self) -> ScopeSettings {
        let mut settings = ScopeSettings {
            extent: if self.all_threads { Extent::AllThreads } else { Extent::ThisThread },
            live: Some(
                self.baseline.pins_live_heap
                    || self.limits.iter().any(|(bound, _)| bound.needs_live_heap()),
            ),
            scans: self.scans().then_some(Scans::ForBudget),
            // The frames that label a one-time initialiser may lie far out.
            whole_stacks: true,
            ..ScopeSettings::exact(if self.name.is_empty() { "budget" } else { &self.name })
        }
        .with_environment();
        // Baselines and the history must not depend on what some run was asked to show.
        settings.selection = Default::default();
        settings.presentation.filter = Default::default();
        settings
    }

    fn judge(&self, report: &AllocReport, check: &BudgetCheck) -> Result<(), String> {
        if self.scans() && report.lost_bytes().is_none() {
            let note = report.facts().notes.iter().find(|note| note.starts_with(NOT_SCANNED));
            return Err(format!(
                "max_lost_bytes cannot be checked, since {}",
                note.map_or(NOT_SCANNED, |it| it)
            ));
        }
        let broken =
            self.limits.iter().filter_map(|&(bound, limit)| Excess::of(bound, limit, report));
        let broken: Vec<Excess> = broken.collect();
        let history = CheckHistory::of_check(check.closure, check.name);
        if !broken.is_empty() {
            return Err(failure::over_budget(&self.name, &broken, report, history.read()));
        }
        if let Some(name) = &self.baseline_name {
            baseline::check(name, &self.baseline, report, check)?;
        }
        history.update(report);
        Ok(())
    }
}

/// A budget was broken, or could not be checked. It prints as the message of a failing test.
#[derive(Clone)]
pub struct BudgetError(Unrecorded<MessageAndReport>);

type MessageAndReport = (String, Option<Box<AllocReport>>);

impl BudgetError {
    fn new(make: impl FnOnce() -> MessageAndReport) -> Self {
        Self(Unrecorded::new(make))
    }

    /// What the closure allocated; `None` if stackspy [could not count](crate::NotInstalled).
    pub fn report(&self) -> Option<&AllocReport> {
        let (_, report) = &*self.0;
        report.as_deref()
    }
}

impl fmt::Display for BudgetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (message, _) = &*self.0;
        f.write_str(message.trim_end())
    }
}

/// Prints as `Display` does, because `unwrap` and a test that returns an error print this form.
impl fmt::Debug for BudgetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for BudgetError {}
