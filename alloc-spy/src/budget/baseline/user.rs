//! Notices two tests that use one baseline, which would each overwrite the other's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stackspy_model::path;
use stackspy_process::ProcessLock;
use stackspy_report::text::escape;

use super::contents::{Baseline, BaselineUser};
use crate::AllocReport;
use crate::budget::check::{BaselinePlan, BudgetCheck};

/// The first check of each file in this process, in words, with its totals.
static CLAIMS: ProcessLock<BTreeMap<PathBuf, (String, PinnedTotals)>> = ProcessLock::new();

/// The allocations, the bytes, the peak and the bytes left. The last two may not be pinned.
#[derive(Clone, Copy)]
struct PinnedTotals([Option<u64>; 4]);

impl PinnedTotals {
    fn of_report(report: &AllocReport, plan: &BaselinePlan) -> Self {
        let [peak, left] = [report.peak_bytes(), report.live_bytes()]
            .map(|bytes| bytes.filter(|_| plan.pins_live_heap));
        Self([Some(report.allocations()), Some(report.bytes()), peak, left])
    }

    fn of_baseline(Baseline { record, peak, left, .. }: &Baseline) -> Self {
        let [peak, left] = [peak, left].map(|alive| alive.as_ref().map(|alive| alive.bytes));
        Self([Some(record.allocations), Some(record.bytes), peak, left])
    }

    /// Whether the two differ in a total that both have.
    fn differ_from(self, other: Self) -> bool {
        let mut pairs = self.0.into_iter().zip(other.0);
        pairs.any(|pair| matches!(pair, (Some(own), Some(other)) if own != other))
    }
}

impl BaselineUser {
    fn of(check: &BudgetCheck) -> Self {
        let function = path::without_closures(&path::canonical(check.closure)).to_owned();
        let file = check.caller.file().rsplit(['/', '\\']).next().unwrap_or_default();
        Self { function, file: file.to_owned() }
    }

    /// Whether the test is still in its source file. If not, it has been renamed or removed, and
    /// another test may take its baseline over.
    fn still_exists(&self, baseline: &Path) -> bool {
        let source = baseline.parent().map(|folder| folder.with_file_name(&self.file));
        let text =
            source.and_then(|source| std::fs::read_to_string(source).ok()).unwrap_or_default();
        let name = path::last_segment(&self.function);
        text.contains(&format!("fn {name}(")) || text.contains(&format!("fn {name}<"))
    }
}

/// Fails if another test, in this process or in the file, has the baseline and allocates
/// differently.
pub(super) fn claim(
    name: &str,
    path: &Path,
    saved: Option<&Baseline>,
    plan: &BaselinePlan,
    report: &AllocReport,
    check: &BudgetCheck,
) -> Result<BaselineUser, String> {
    let (user, totals) = (BaselineUser::of(check), PinnedTotals::of_report(report, plan));
    let mut this = format!("{} at {}", user.function, check.caller);
    if !check.name.is_empty() {
        this += &format!(" (budget {:?})", check.name);
    }
    // Under `cargo test`, the thread's name tells apart the tests that call one helper.
    let is_telling = |name: &Arc<str>| &**name != "main" && !user.function.ends_with(&**name);
    if let Some(thread) = crate::hook::thread_name().filter(is_telling) {
        this += &format!(" (in {thread})");
    }
    let in_file = saved.and_then(|saved| {
        let other = saved.user.as_ref().filter(|&other| *other != user)?;
        let differs = PinnedTotals::of_baseline(saved).differ_from(totals);
        (differs && other.still_exists(path))
            .then(|| format!("{} in {}", other.function, other.file))
    });
    let in_process = || {
        let mut claims = CLAIMS.lock();
        let (first, its_totals) = claims.entry(path.to_owned()).or_insert((this.clone(), totals));
        (*first != this && its_totals.differ_from(totals)).then(|| first.clone())
    };
    match in_file.or_else(in_process) {
        None => Ok(user),
        Some(other) => Err(format!(
            "two checks that allocate differently use the baseline {name:?}:\n  {}\n  {}\n\
             Give each its own name. If the first no longer uses it, delete {}",
            escape(&other),
            escape(&this),
            escape(&path.to_string_lossy())
        )),
    }
}
